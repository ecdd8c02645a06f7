"""The default study with one worker and with two. Arguments are passed on to `privfed run`. Linux only."""

import sys

from footprint import measure

if __name__ == "__main__":
    two, one = (measure([*sys.argv[1:], f"--workers={count}"], quiet=True) for count in (2, 1))
    print(f"two workers: {two[0]:.0f} s, {two[1] / 1e9:.2f} GB; {one[0] / two[0]:.2f} times as fast as one")
