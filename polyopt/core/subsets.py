"""Sets as rows of bits, and which of them lie within others. A checker confirms each such finding itself."""

import numpy as np

from polyopt._runtime.kernels import Array, inlined_kernel, kernel

_SAMPLED_ROWS = 64  # which show how rare each member is
_BITS_PER_TRY = 6


def packed(members: Array) -> Array:
    """A Boolean table as rows of 64-bit words. Member m is bit m % 64 of word m // 64."""
    words = np.zeros((len(members), -(-members.shape[1] // 64) * 8), np.uint8)
    words[:, : -(-members.shape[1] // 8)] = np.packbits(members, axis=1, bitorder="little")
    return words.view("<u8")


def undominated(covers: Array) -> Array:
    """Rows of a Boolean table such that every row is a subset of one of them."""
    bits = packed(covers)
    order = np.argsort(-np.bitwise_count(bits).sum(axis=1, dtype=np.int64), kind="stable")
    return order[supersets(bits[order], np.zeros(len(bits), np.int64), len(bits)) == np.arange(len(bits))]


@inlined_kernel
def has_bit(bits: Array, row: int, member: int) -> bool:
    return bits[row, member >> 6] >> np.uint64(member & 63) & np.uint64(1) != 0


@inlined_kernel
def lowest_bit(word: np.uint64) -> int:
    """The place of the lowest bit that is set, read from the exponent of that power of two."""
    return (np.float64(word & (~word + np.uint64(1))).view(np.int64) >> 52) - 1023  # type: ignore[return-value]


@kernel
def _rarest_first(bits: Array) -> Array:
    """The members that only some rows have. Neighbours tend to come together, so equally rare ones are shuffled."""
    counts, some, every = np.zeros(64 * bits.shape[1]), np.zeros_like(bits[:1]), bits[:1].copy()
    for row in range(len(bits)):
        for word in range(bits.shape[1]):
            some[0, word], every[0, word] = some[0, word] | bits[row, word], every[0, word] & bits[row, word]
    members, count, stride = np.empty(len(counts), np.int64), 0, 1 + len(bits) // _SAMPLED_ROWS
    for member in range(len(counts)):
        if has_bit(some, 0, member) and not has_bit(every, 0, member):
            for row in range(0, len(bits), stride):
                counts[count] += has_bit(bits, row, member)
            members[count], counts[count] = member, counts[count] + 20 * (member * 0.618034 % 1)
            count += 1
    return members[np.argsort(counts[:count])]


@kernel
def supersets(bits: Array, ranks: Array, most: int) -> Array:
    """For each row, an earlier kept one with all its members and no higher rank; or itself, and then it is kept.

    Once `most` are kept, the first row that would be one more, and all after it, get −1. For each member and each rank,
    an index marks the kept rows that qualify, so one step tests 64 rows.
    """
    found, kept, count = np.full(len(bits), -1), np.empty(min(most, len(bits)), np.int64), 0
    if not len(bits):
        return found
    members, lowest, n_words = _rarest_first(bits), ranks.min(), (len(kept) + 63) // 64
    index = np.zeros((len(members) + ranks.max() - lowest + 1, n_words), np.uint64)
    alive, places = np.empty(n_words, np.uint64), np.empty(n_words, np.int64)
    for row in range(len(bits)):
        n_alive, tested, found[row] = (count + 63) // 64, 0, row
        for place in range(n_alive):
            alive[place], places[place] = index[len(members) + ranks[row] - lowest, place], place
        for at in range(len(members) + 1):
            if at == len(members) or has_bit(bits, row, members[at]):
                before, n_alive, tested = n_alive, 0, tested + 1
                for place in range(before):
                    word = alive[place] & index[at, places[place]] if at < len(members) else alive[place]
                    alive[n_alive], places[n_alive] = word, places[place]
                    n_alive += word != 0
                if n_alive == 0:
                    break
                if tested % _BITS_PER_TRY == 0 or at == len(members):
                    other, missing = kept[64 * places[0] + lowest_bit(alive[0])], np.uint64(0)
                    for column in range(bits.shape[1]):
                        missing |= bits[row, column] & ~bits[other, column]
                    if missing == 0:
                        found[row] = other
                        break
        if found[row] == row:
            if count == most:
                found[row] = -1
                break
            mark = np.uint64(1) << np.uint64(count & 63)
            for at in range(len(index)):
                if has_bit(bits, row, members[at]) if at < len(members) else at - len(members) >= ranks[row] - lowest:
                    index[at, count >> 6] |= mark
            kept[count], count = row, count + 1
    return found
