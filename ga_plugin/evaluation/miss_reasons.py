"""The reasons for which a detector misses a gt box, in the order of its steps."""

from enum import IntEnum

MATCH_IOU_THR = 0.5  # the minimum IoU at which an anchor, a proposal or a detection matches a gt box
MAX_PAIRS_PER_CHUNK = 4_000_000  # bounds the memory of an IoU matrix


class MissReason(IntEnum):
    """Why a gt box has no true positive. The lowercase names form the `missed/*` metric keys."""

    NONE = 0
    NO_KEPT_CELL = 1
    NO_FITTING_ANCHOR = 2
    NO_PROPOSAL = 3
    NO_CANDIDATE = 4  # replaces the three above where the first stage is not diagnosed
    WRONG_CLASS = 5
    LOOSE_BOX = 6
    LOW_SCORE = 7
