"""Detects how ITCH's messages are set apart in a file."""

from lob_gym.data.formats import UnreadableError

MESSAGE_BYTES = {
    "S": 12,  # system event
    "R": 39,  # stock directory
    "H": 25,  # trading action
    "Y": 20,  # short sale restriction
    "L": 26,  # market participant position
    "V": 35,  # circuit breaker levels
    "W": 12,  # circuit breaker status
    "K": 28,  # IPO quoting period
    "J": 35,  # auction collar
    "h": 21,  # operational halt
    "A": 36,  # add order
    "F": 40,  # add order, with attribution
    "E": 31,  # order executed
    "C": 36,  # order executed, with a price
    "X": 23,  # order cancel
    "D": 19,  # order delete
    "U": 35,  # order replace
    "P": 44,  # trade with a hidden order
    "Q": 40,  # cross trade
    "B": 19,  # broken trade
    "I": 50,  # order imbalance
    "N": 20,  # retail price improvement
    "O": 48,  # direct listing price discovery
}
"""The length of each type of message."""
PREFIX_BYTES = {"length": 2, "soup": 3, "bare": 0}
"""What stands before each message: its length, as in NASDAQ's files; that and SoupBinTCP's packet type; or nothing."""
_FIRST_FRAMES = (b"\0\x0cS", b"\0\x27R", b"\0\x24A", b"\0\0S\0\0", b"\0\0R\0")
"""How a file with lengths can start. Some writers leave the length zero."""
_PCAP_MAGICS = (
    b"\xd4\xc3\xb2\xa1",
    b"\xa1\xb2\xc3\xd4",
    b"\x4d\x3c\xb2\xa1",
    b"\xa1\xb2\x3c\x4d",
    b"\n\r\r\n",
)
_SOUP_LOGIN = b"\0\x1fA"
_SOUP_LOGIN_BYTES = 33
_MOLD_HEADER_BYTES = 20
_PROOF_MESSAGES = 4
"""So many messages in a row are no accident."""


def detect_framing(head: bytes) -> str:
    """Return the key in ``PREFIX_BYTES`` for a file's first bytes, or an empty string if they are not ITCH 5.0.

    Raises:
        UnreadableError: If they are ITCH, or may be, in a wrapping or a version that is not read.
    """
    if head.startswith(_FIRST_FRAMES):
        return "length"
    if b"\0" not in head:
        return ""
    for framing, prefix_bytes in PREFIX_BYTES.items():
        start = _SOUP_LOGIN_BYTES if framing == "soup" and head.startswith(_SOUP_LOGIN) else 0
        if _has_messages(head, start, prefix_bytes, _PROOF_MESSAGES):
            return framing
    advice = "save the messages alone, each after its two-byte length"
    if head.startswith(_PCAP_MAGICS):
        raise UnreadableError(f"it is a packet capture (pcap); if it holds ITCH 5.0, {advice}")
    has_session_name = head[:10].isascii()
    if has_session_name and _has_messages(head, _MOLD_HEADER_BYTES, prefix_bytes=2, count=1):
        raise UnreadableError(f"it is ITCH in MoldUDP64 packets; {advice}")
    if head.startswith(b"\x0c\0S"):
        raise UnreadableError(f"it is ITCH with little-endian lengths; {advice}, big-endian")
    if head.startswith(b"\0\x05T"):
        raise UnreadableError("it is ITCH 4, and only version 5.0 is read")
    return ""


def _has_messages(head: bytes, start: int, prefix_bytes: int, count: int) -> bool:
    """Say whether so many messages of known types follow one another from ``start``, with the right lengths."""
    for _ in range(count):
        type_offset = start + prefix_bytes
        if type_offset >= len(head) or chr(head[type_offset]) not in MESSAGE_BYTES:
            return False
        length = MESSAGE_BYTES[chr(head[type_offset])]
        if prefix_bytes and int.from_bytes(head[start : start + 2]) != length + prefix_bytes - 2:
            return False
        start = type_offset + length
    return True
