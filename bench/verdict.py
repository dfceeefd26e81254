"""How often the verdict is right: python -m bench.verdict [--nside 16] [--skies 10].

Each row is one fault, or a right model, on so many skies. It counts the levels and the causes that were named.
"""

import argparse
from collections import Counter
from dataclasses import replace

import linsep as ls
from tests.faulty_skies import FAULTS, faulty_sky


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, default=16)
    parser.add_argument("--skies", type=int, default=10)
    options = parser.parse_args()
    stated = {
        "smoothed noise": lambda band: ls.Smoothed(band.fwhm),
        "1/f in every band": lambda _: ls.Knee(options.nside, -2),
    }
    rows = [(None, None), *stated.items(), *((fault, None) for fault in FAULTS)]
    for fault, spectrum in rows:
        counts: Counter[str] = Counter()
        for seed in range(100, 100 + options.skies):
            bands, components = faulty_sky(fault, options.nside, seed)
            if spectrum is not None:
                bands = [replace(band, noise_spectrum=spectrum(band)) for band in bands]
            verdict = ls.Problem(bands, components).solve().verdict
            counts[", ".join(filter(None, (verdict.level, verdict.cause)))] += 1
        label = (fault or "no fault") + ", stated" * (spectrum is not None)
        print(f"{label:28}", "; ".join(f"{count} {outcome}" for outcome, count in counts.most_common()), flush=True)


if __name__ == "__main__":
    main()
