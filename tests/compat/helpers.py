"""A stored model file of each version of the format."""

from tests.helpers import SAMPLES

VERSION_1 = SAMPLES / "version-1.fastbag"
VERSION_2 = SAMPLES / "version-2.fastbag"
VERSION_3 = SAMPLES / "version-3.fastbag"
VERSION_4 = SAMPLES / "version-4-derived.fastbag"
VERSION_5 = SAMPLES / "version-5.fastbag"
VERSION_6 = SAMPLES / "version-6-intervals.fastbag"
