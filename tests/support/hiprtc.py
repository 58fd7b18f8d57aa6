"""AMD's real run-time compiler, which needs no GPU. Run as a program, it reads its work as JSON.

It needs a later C++ library than the system's, which NumPy would load first."""

import ctypes
import json
import sys


def fetch(rtc, program, what):
    size = ctypes.c_size_t()
    getattr(rtc, f"hiprtcGet{what}Size")(program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value + 1)
    getattr(rtc, f"hiprtcGet{what}")(program, content)
    return content.raw


def complaint(rtc, source, options, entry):
    """Empty if it builds without a word, to code that has the kernel and its signature."""
    program = ctypes.c_void_p()
    rtc.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"", 0, None, None)
    rtc.hiprtcAddNameExpression(program, entry.encode())
    words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    has_failed = rtc.hiprtcCompileProgram(program, len(options), words)
    code = b"" if has_failed else fetch(rtc, program, "Code")
    log = fetch(rtc, program, "ProgramLog").decode().strip("\0")
    is_whole = entry.encode() in code and b"opgauge_signature" in code
    return log or ("" if is_whole else f"there is no code for {entry}")


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    json.dump([complaint(library, *unit) for unit in json.load(sys.stdin)], sys.stdout)
