"""A report, written for a CI system, a pull request or a spreadsheet."""
