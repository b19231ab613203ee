#!/usr/bin/env python3
"""A meter for clmap: prints the watts that a bench supply delivers, asking it in SCPI over a serial port.

    clmap run --goal energy --meter "cmd:examples/meters/bench_supply.py /dev/ttyUSB0" app.py

It only asks, and never changes the supply's output. For a supply with other words, change `QUESTIONS`.
"""

import argparse
import os
import select
import sys
import termios
import time
import tty

QUESTIONS = (b"MEAS:VOLT?\n", b"MEAS:CURR?\n")
ANSWER_S = 2.0


def open_port(path: str, baud: int) -> int:
    port = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    tty.setraw(port)
    settings = termios.tcgetattr(port)
    settings[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
    settings[tty.ISPEED] = settings[tty.OSPEED] = getattr(termios, f"B{baud}")
    termios.tcsetattr(port, termios.TCSAFLUSH, settings)
    return port


def ask(port: int, question: bytes) -> float:
    os.write(port, question)
    answer = b""
    while not answer.endswith(b"\n"):
        if not select.select([port], [], [], ANSWER_S)[0] or not (more := os.read(port, 64)):
            raise TimeoutError(f"no answer to {question.decode().strip()}")
        answer += more
    return float(answer.strip().rstrip(b"VA"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("port")
    parser.add_argument("--baud", type=int, default=9600, choices=(9600, 19200, 38400, 57600, 115200))
    parser.add_argument("--every", type=float, default=0.1, metavar="SECONDS")
    arguments = parser.parse_args()
    try:
        port = open_port(arguments.port, arguments.baud)
        while True:
            volts, amperes = (ask(port, question) for question in QUESTIONS)
            print(f"{volts * amperes:.4f}", flush=True)
            time.sleep(arguments.every)
    except (OSError, ValueError, termios.error) as error:
        sys.exit(f"{arguments.port}: {error}")


if __name__ == "__main__":
    main()
