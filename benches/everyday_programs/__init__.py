"""Seeded programs that know nothing of tenure.

Every generator function in these modules is a program. It yields a result at each checkpoint, where its
memory is measured. A program that is about giving memory back has no checkpoint at its peak.
"""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Results = Iterator[object]
MIB = 1 << 20
