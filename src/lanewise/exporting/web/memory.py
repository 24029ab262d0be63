"""What the modules, the weights file and the loader have to agree on.

Memory is: the module's tables, the constants that `expand` makes, the weights file, and an arena for that.
The file starts with constants that are used where they lie. Its rest and the arena are needed only once.
"""

from dataclasses import dataclass

PAGE_BYTES = 1 << 16
MOST_PAGES = 1 << 15  # generated code compares addresses as signed numbers
STACK_BYTES = 1 << 18  # for each thread. Before its first call, it sets the global `stack` to their end
SHARED_MEMORY = 2  # a bit in the flags of the memory's limits
EDITION_SECTION = "lanewise"


@dataclass(frozen=True)
class MemoryMap:
    """Addresses and sizes are in bytes. `expand` needs new memory, which is zero."""

    weights: int  # the address of the file's first byte
    weights_bytes: int  # to copy there. The file goes on with the edition, and then with its seal
    expanding_end: int  # of the memory that `expand` uses, beside a stack
    free: int  # once `expand` has returned, all from here on is the loader's. Both are aligned to 64
    # ASCII that differs between exports, so that files of two, as a cache may serve them, are never mixed.
    # It is also the contents of each module's custom section EDITION_SECTION.
    edition: str
