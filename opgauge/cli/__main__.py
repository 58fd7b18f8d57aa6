from opgauge.cli.main import main

main()
