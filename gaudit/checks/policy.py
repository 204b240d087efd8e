"""Every rule that forgives something, and the thresholds and budgets of the judge."""

import math
from enum import Enum
from typing import Literal, NamedTuple, TypeAlias

from gaudit.records.case import Case, Tolerance
from gaudit.records.dtypes import Precision

Effect: TypeAlias = Literal["sets aside", "shows valid", "widens"]


class Rule(Enum):
    """A report counts what each rule has excused under its `label`. docs/method.md is made from this list."""

    NON_FINITE_INPUT = (
        "sets aside",
        "The input is not finite there. At an edge that puts -inf into one input, the others are left out, unless that "
        "one holds logits.",
    )
    NON_FINITE_OUTPUT = (
        "sets aside",
        "The component feeds an output that is not finite, or that overflows the dtype. If an output is NaN, its "
        "masked inputs are skipped too.",
    )
    JUMP = (
        "sets aside",
        "The output jumps there, so it has no derivative. If the component feeds other rows too, as a shared weight "
        "does, the row that jumps gets no upstream, and the other rows judge it.",
    )
    NOT_UNIQUE = (
        "sets aside",
        "A decomposition leaves the output open, as at equal eigenvalues, or without a derivative. "
        "So does a computed value on a branch cut.",
    )
    POLE = (
        "sets aside",
        "At an edge, the slope is not bounded there, so no finite gradient is right, and the backward pass may raise.",
    )
    ILL_POSED = (
        "sets aside",
        "At an edge, a matrix to invert is singular to within rounding, there is an overflow inside `matrix_exp` or "
        "halfway through a running product, or tiny inputs vanish in values that are then compared, as in the largest "
        "of a softmax. Or the true output overflows the dtype, and the only fault is that this spreads. "
        "No kernel could be right there, so the edge counts as refused.",
    )
    FAULTY_TRUTH = "sets aside", "The gradient of the graph or reference is itself not finite there."
    BEYOND_RANGE = "sets aside", "The true value is too large for the dtype."
    LOST_IN_DTYPE = (
        "sets aside",
        "Run in the dtype, the graph or reference gives zero or no finite value there too. That is no excuse behind an "
        "output which it loses and the subject does not.",
    )
    MANY_KINKS = (
        "sets aside",
        "Too many components lie on kinks to take them apart. Only their ranges and their total are tested, and in a "
        "large function only the piece that it picks.",
    )
    NOT_COMPUTED = (
        "sets aside",
        "The subject gives no value: forward mode computes a sample, and a `padding_idx` is frozen.",
    )
    OTHER_MODES = (
        "sets aside",
        "Compiling anew is slow, so `compiled` is left out at other sizes and where one of several inputs is "
        "transposed. At rows that lie far apart, only the eager first order is run.",
    )
    CONSTANT = "sets aside", "It is a model's mask, exponent or setting, and the model is not smooth in it."
    DETACHED_OUTPUT = "sets aside", "A black box or reference marks this output as having no gradient."
    ALLOWED = "sets aside", "A code that `allow` lists describes these components."

    OTHER_SLOPE = (
        "shows valid",
        "At a kink or tie, any convex combination of the slopes that meet there is right, and so is the slope that a "
        "component has when it moves alone. Their range is sampled, and counts double if its ends are seldom reached.",
    )
    OTHER_TIE = "shows valid", "Where a tie makes the output jump, as in a top-k, it may be broken either way."
    OTHER_SIGNS = "shows valid", "Beside a graph, the vectors of a decomposition are turned to the graph's signs."
    ROUNDED_TRUTH = "shows valid", "Under a `tolerance`, the true value may be rounded to the dtype first."
    RIGHT_WHEN_WIDER = "shows valid", "A slice of small values that is wrong in the dtype is right in a wider one."
    SYMMETRIC_STEPS = "shows valid", "At a symmetric matrix, your function's gradient is right along symmetric steps."
    SAME_IN_DTYPE = "shows valid", "Run in the dtype, the graph or reference gives the same value."
    CHECKED_NEARBY = "shows valid", "Code that sits on a kink or jump is differenced at a point beside it."
    ZERO = "shows valid", "The true gradient is zero, so its bound is absolute, and no relative error could show."

    COARSEST_DTYPE = (
        "widens",
        "An input, an output or a cast has a coarser dtype than the gradient, and sets the share.",
    )
    OWN_NOISE = (
        "widens",
        "The error changes from one nearby input to the next, as rounding does and a bug does not. "
        "If the subject refuses nearby inputs, only the upstream changes.",
    )
    TRUTH_IN_DTYPE = "widens", "Run in the dtype, the graph or reference errs as much."
    GRAPH_ROUNDING = "widens", "One rounding of each operation in the graph moves the result as much."
    SUBNORMAL = "widens", "In a half type the whole gradient is subnormal, so it may be 8 of the smallest steps off."
    CLOSE_CHOICE = "widens", "Rounding may tip a comparison that is close, which happens at one input and not the next."
    CANCELLATION = "widens", "With no graph or reference, an error may stem from the rounding of the subject's outputs."
    BETWEEN_CALLS = (
        "widens",
        "Two calls on equal values may add up in another order, and so differ by 16 shares of the largest gradient.",
    )
    NARROW_CONSTANTS = "widens", "In a wider dtype, a kernel's constants may be no finer than the case's dtype."
    INVENTED_INPUT = (
        "widens",
        "At an edge, an honest formula may lose half its digits. A graph or reference "
        "that agrees with the subject there is not differenced.",
    )
    TYPED_DIGITS = "widens", "An expected value is no finer than its last digit."

    def __init__(self, effect: Effect, reason: str) -> None:
        self.effect, self.reason = effect, reason
        self.label = self.name.lower().replace("_", "-")


RULES = frozenset(Rule)
_ONLY_AT_EDGES = {Rule.POLE, Rule.INVENTED_INPUT}

MEANINGFUL = 0.25  # A check that would let a larger relative error through proves nothing.

# Holding a subject against the truth. A `share` is that of a tensor's norm which rounding may always take.
DIGITS_KEPT, DIGITS_KEPT_AT_AN_EDGE = 2 / 3, 1 / 2  # Of the accumulator's. They set the share in the wide types.
SHARES_FOR_A_COMPONENT = 2  # Of its own size, and of the largest in its tensor.
SHARES_FOR_AN_OUTPUT = 4  # Of an output, the only question is whether it is the same function.
SHARES_AT_AN_EDGE = 4  # In the half types.
SHARES_IN_A_WIDER_RUN = 2
SHARES_OF_NOISE = 3
# A broad gradient of a costly function never passes if it is a multiple of the true one that is further from it than
# this, with no more other error than that. So a pass can state its detectable error with no further run.
SHARES_FOR_A_FACTOR, SHARES_BESIDE_A_FACTOR, COMPONENTS_OF_A_BROAD_GRADIENT = 2.5, 2, 32
SHARES_BETWEEN_CALLS = 16  # Two calls that differ by more do not differ by rounding.
NOISE_THAT_REPEATS = 0.5  # Constants round the same way at every input, and are amplified as the noise is.
STANDARD_ERRORS = 4  # By which a repeated error must stand out from the noise.
DEVIATIONS_FOR_A_COMPONENT = 6  # The same for one component among many.
OUTLIER = 8  # How far the case's own point may stray, in the largest deviations that were seen nearby.
NOISE_BEYOND_THE_TRUTHS = 4  # A kernel may be so much noisier than its graph or reference in the same dtype.
MARGIN = 1.5  # Over an error or a jump that was measured in the truth.
# A bias of so many times a yardstick's first estimate is beyond it, so a costly function is spared a closer one.
BEYOND_A_YARDSTICK, BEYOND_A_YARDSTICK_OF_FEW = 32, 1024
MODEL_FOR_A_NORM, MODEL_FOR_A_COMPONENT = 0.6, 4  # The graph's model takes each rounding at its worst.
SUBNORMAL_ROUNDINGS = 8
OUTPUT_ROUNDINGS = 4  # Seen as a slope, under `cancellation`.
FINER_THAN_MEASURED = 256  # In a wider run, small components may err so many times more than large ones are seen to.

# Holding each slice of a gradient to its own size. Its bias may take all of these.
SHARES_FOR_A_SLICE, NOISE_FOR_A_SLICE, TRUTHS_ERRORS_FOR_A_SLICE = 8, 2, 8
ROUNDINGS_UNDER_A_SLICE = 16  # Of the tensor's largest value, in the type in which sums are kept.
SHORTEST_SLICE = 4
COMPONENTS_OF_SLICES = 2**18  # The worst slices along an axis that are tried at nearby points hold so many.

# Upstreams, and the values that stand in for a tensor of zeros.
SPREAD_OF_ROWS = 1.5  # The standard deviation of the logarithm of a row's scale.
IN_PLACE_OF_ZEROS = (0.02, 0.2)

# Under `gaudit watch`, holding a call that is made again to what the program got.
SHARES_OF_A_RERUN = 1
ROUNDINGS_OF_A_RERUN = 4  # By which its inputs move, to show how much noise another order of sums can make.
NOISE_OF_A_RERUN = 4  # So many times that noise is allowed.
RECORD_CONVICTS = 4  # The program's gradient is wrong if it is so many times further from one that is right.

# Under `gaudit step`, holding a gradient to the errors of its replays.
NOISE_OF_FEW = 12  # Over the root of the number of components, it adds to a margin: few vary more from run to run.
NOISE_AROUND_ZERO = 4  # So many times its bound may be left of terms that cancel.

# The nearby inputs at which a subject's rounding is measured.
JITTER = 8  # So many roundoffs show how rough a function is, and whether a choice is close.
JITTER_NEARBY = 4  # Values shrink by up to so many roundoffs in the half types, and else by half of their digits.
MOST_POINTS, FEWEST_POINTS, ELEMENTS_FOR_POINTS = 8, 4, 2e6

# Bounds from a model of rounding: for finite differences, `expect` and test data.
SAFETY = 8  # Standard deviations.
SAFETY_IN_FLOAT64 = 512  # There the truth rounds as coarsely as what it judges.
RESIDUE = 2.0**-46  # What an exact cancellation may leave of the largest gradient.
NEGLIGIBLE = 1e-6  # A claim of zero needs differences that are at least this close to zero.

# Finite differences.
QUICK_STEP = 2.0**-10
# One difference along one direction may bear out a costly truth. It may miss by this share of the slope's terms, and by
# so many roundings of each output. An input needs a further look if it is resolved no better than its share, or this.
GLANCE_STEPS, GLANCE_AGREES, ROUNDINGS_AT_A_GLANCE, GLANCE_RESOLVES = (2.0**-20, 2.0**-24), 1e-8, 128, 1e-4
COARSE_GLANCE_STEPS = (2.0**-2, 2.0**-5)  # In float32: for a function that is linear, and for one that is not.
COINCIDENCE = 2.0**-36  # Two numbers do not come this close by chance, whatever their estimated errors.
SHARP = 1e-7  # A quick agreement to within this share of the largest slope needs no closer look.
BLUNT = 2e-2  # An input that is resolved no better than this gets a closer look of its own.
CLOSER_LOOK = 256  # A closer look demands a margin at three steps, so it may forgive this much more than a quick one.
RUNGS_THAT_MUST_AGREE = 3  # A disagreement counts only if it stays put over so many steps.
OCTAVES_PER_BAND = 10  # Components are probed together if their effects are this alike.

# Kinks, jumps and poles.
NEARBY = 2.0**-36  # A relative step that tips exact ties, and little else.
SMOOTH_GAIN = 2.0**18  # A relative change of no more than so many times that step is no kink worth a search.
FARTHER = 16  # A change that does not grow over so many times that step is a jump.
BESIDE_A_KINK = 2.0**-8  # How far from a kink code is differenced, relative to each component.
ACROSS_A_KINK, DIRECTIONS_ACROSS_A_KINK = 2.0**-24, 16  # The relative step at which a kink must show in the outputs.
MISS_BEYOND_A_BEND = 1024  # A gradient that misses by so many times more than they bend has no kink to blame.
WELL_AWAY = 2.0**-3  # A relative step that leaves the neighbourhood of a pole.
PUSH = 2.0**10  # How much further a component moves when it is to win or lose all its ties.
GROSS = 1e-9  # In float64, a share of the gradient's size that no rounding reaches.
RARE = 0.1  # An extreme slope that fewer samples than this share reach may not be the true one.
WEAKEST_FREEDOM = 1e-5  # Beside the direction in which the pieces differ most, a weaker one is rounding.
OFF_A_DEGENERACY = 2.0**-20  # A relative step that parts equal eigenvalues by far more than their rounding.
ILL_CONDITIONED = 1e-2  # An edge is not tried where a matrix's condition times the roundoff is more.

# Budgets count elements touched, never time. Where one runs out, a check is blunter or has no verdict.
ELEMENTS_FOR_EVIDENCE, EVALUATIONS_OF_A_CAREFUL_LOOK = 1e8, 200
ELEMENTS_FOR_PIECES = 1.5e8
ELEMENTS_FOR_BANDS, MOST_BANDS, FEWEST_BANDS = 1.5e8, 24, 3
ELEMENTS_FOR_ALL_REPLAYS = 2e7
SINGLES_WHEN_FINE = (32, 3e5)  # Components of an input that are differenced alone, and the elements for that.
SINGLES_WHEN_COARSE = (128, 3e6)  # In a narrow dtype, a random direction drowns in rounding.
COMPONENTS_FOR_TWO_UPSTREAMS = 2_000_000
POLES_TRIED = 16
WAYS_TO_BREAK_TIES = 16
TIES_HELD_STILL = 4  # In a costly graph that jumps, to find the inputs that are not to blame.
CALLS_FOR_A_SURVEY = 256  # Of code that is refuted, to see where else it is wrong.

# How many edges are tried.
INPUTS_TRIED_ALONE = 3  # They get edges of their own, beside those that change all inputs at once.
INPUTS_FROZEN_ALONE, OUTPUTS_TRIED_ALONE = 6, 6
GROUPS_OF_AXES, GUESSES_AT_A_GROUP = 4, 32
# Another size is tried if it makes no tensor larger than this, or than so many times its own size.
ELEMENTS_FOR_A_SIZE, GROWTH_OF_A_LARGE_CASE = 2.5e6, 4
# At tiny inputs, a slope that is so many times the usual ones is wrong if the outputs move so many times too little.
STEEP, FAR_BEYOND = 64, 1024


def share_of(precision: Precision) -> float:
    return max(precision.roundoff, float(precision.accumulator_roundoff**DIGITS_KEPT))


class Policy(NamedTuple):
    """How one case, or one of its edges, is judged."""

    precision: Precision  # The subject's coarsest arithmetic.
    share: float
    rules: frozenset[Rule]
    tolerance: Tolerance | None
    seed: int
    at_edge: bool  # There only a fault matters, and a pass states no bound.
    most_left_by_cancelling: float = math.inf  # In a small component. A wider run is measured for this.

    @classmethod
    def of(cls, case: Case, precision: Precision, *, at_edge: bool = False) -> "Policy":
        rules = RULES if at_edge else RULES - _ONLY_AT_EDGES
        return cls(precision, share_of(precision), rules, case.tolerance, case.seed, at_edge)

    @property
    def for_outputs(self) -> "Policy":
        return self._replace(share=SHARES_FOR_AN_OUTPUT * self.share)

    @property
    def accumulator_share_at_an_edge(self) -> float:
        return float(self.precision.accumulator_roundoff**DIGITS_KEPT_AT_AN_EDGE)

    @property
    def share_at_an_edge(self) -> float:
        return max(SHARES_AT_AN_EDGE * self.share, self.accumulator_share_at_an_edge)
