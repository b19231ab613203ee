#!/usr/bin/env python3
"""A meter for clmap: prints the watts that a smart plug reports as JSON over HTTP.

    clmap run --goal energy --meter "cmd:examples/meters/smart_plug.py URL KEY" app.py

    Tasmota:   http://PLUG/cm?cmnd=Status%208          StatusSNS.ENERGY.Power
    Shelly:    http://PLUG/rpc/Switch.GetStatus?id=0   apower

A plug measures at the wall, so its watts include the power supply's losses.
"""

import argparse
import functools
import json
import operator
import sys
import time
import urllib.request

ANSWER_S = 2.0
MISSES_ALLOWED = 3


def read_watts(url: str, key: str) -> float:
    # The plug is on the local network, which a proxy cannot reach.
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=ANSWER_S) as answer:
        return float(functools.reduce(operator.getitem, key.split("."), json.load(answer)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("key", help="where the watts are in the answer, with dots between levels")
    parser.add_argument("--every", type=float, default=1.0, metavar="SECONDS", help="the plug's own period")
    arguments = parser.parse_args()
    misses = 0
    while True:
        try:
            watts, misses = read_watts(arguments.url, arguments.key), 0
        except (OSError, ValueError, KeyError, TypeError) as error:
            if (misses := misses + 1) > MISSES_ALLOWED:
                sys.exit(f"{arguments.url}: no watts at {arguments.key} ({error!r})")
        else:
            print(watts, flush=True)
        time.sleep(arguments.every)


if __name__ == "__main__":
    main()
