"""Einstein summation, as a series of matrix products."""

import math
import re
import string
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.matrices import matmul
from gaudit.functions.reductions import sum_
from gaudit.functions.registry import Spelling, function, sample
from gaudit.functions.shapes import diagonal
from gaudit.records.errors import Refusal

Label: TypeAlias = str | int  # A letter, or the place of an axis within `...`, counted from the end.

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        ordered = self.tensor.transpose([axis for group in axes for axis in group])
        return ordered.reshape([math.prod(self.tensor.shape[axis] for axis in group) for group in axes])

    def keeping(self, wanted: Collection[Label]) -> "_Factor":
        """Sum over all other labels."""
        unwanted = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return _Factor(sum_(self.tensor, unwanted), [label for label in self.labels if label in wanted])


def _labels(term: str, rank: int | None, ellipsis_rank: int = 0) -> list[Label]:
    """The label of each axis. An operand's `rank` says how many axes its `...` stands for."""
    if not (match := _TERM.fullmatch(term)):
        raise Refusal(f"'{term}' must be letters with at most one '...'")
    before, dots, after = match.groups()
    spare = ellipsis_rank if rank is None else rank - len(before + after)
    if rank is not None and (spare < 0 or (spare and not dots)):
        raise Refusal(f"'{term}' does not fit an operand of rank {rank}")
    return [*before, *range(-spare if dots else 0, 0), *after]


def _without_repeats(x: Tensor, labels: list[Label]) -> _Factor:
    """Take the diagonal of each two axes that have the same label."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(labels) if label == repeated[0])
        if x.shape[first] != x.shape[second]:
            raise Refusal(f"'{repeated[0]}' names axes of sizes {x.shape[first]} and {x.shape[second]}")
        x = diagonal(x, 0, first, second)
        labels = [*(label for axis, label in enumerate(labels) if axis not in (first, second)), repeated[0]]
    return _Factor(x, labels)


def _sizes(factors: Sequence[_Factor]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise Refusal(f"'{label if isinstance(label, str) else '...'}' has sizes {sizes[label]} and {size}")
    return sizes


def _implicit_output(inputs: str) -> str:
    """With no `->`, the output has the letters that occur once, in order."""
    single = [letter for letter, count in Counter(inputs).items() if count == 1 and letter.isalpha()]
    return "..." + "".join(sorted(single))


def _output_labels(output: str, known: Collection[Label]) -> list[Label]:
    labels = _labels(output, None, ellipsis_rank=sum(isinstance(label, int) for label in known))
    if len(set(labels)) < len(labels) or not set(labels).issubset(known):
        raise Refusal(f"each label of the output '{output}' must occur once there, and in some operand")
    return labels


def _without_broadcast_axes(factor: _Factor, sizes: Mapping[Label, int]) -> _Factor:
    labels = [label for label, size in zip(factor.labels, factor.tensor.shape, strict=True) if size == sizes[label]]
    return _Factor(factor.tensor.reshape([sizes[label] for label in labels]), labels)


def _contract(a: _Factor, b: _Factor, wanted: set[Label], sizes: Mapping[Label, int]) -> _Factor:
    """Multiply two factors as stacks of matrices, which sums over the labels that are not wanted."""
    a, b = a.keeping({*wanted, *b.labels}), b.keeping({*wanted, *a.labels})
    stack = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    product = matmul(a.arranged(stack, rows, inner), b.arranged(stack, inner, columns))
    labels = [*stack, *rows, *columns]
    return _Factor(product.reshape([sizes[label] for label in labels]), labels)


def _order(factors: Sequence[_Factor], output: Sequence[Label], sizes: Mapping[Label, int]) -> list[tuple[int, ...]]:
    """The positions of the factors that each step multiplies. Their product goes to the end of the list."""
    if len(factors) <= 2:
        return [tuple(range(len(factors)))]
    # NumPy has no more labels than letters. Should `...` add too many, the plan leaves out the shortest axes.
    letters = dict(zip(sorted(sizes, key=lambda label: -sizes[label]), _LETTERS, strict=False))
    *inputs, result = (
        [label for label in labels if label in letters] for labels in (*(each.labels for each in factors), output)
    )
    *terms, last = ("".join(letters[label] for label in labels) for labels in (*inputs, result))
    stand_ins = (np.broadcast_to(0, [sizes[label] for label in labels]) for labels in inputs)
    # By default NumPy allows no product larger than the operands, and would rather take all of them in one step.
    path, _ = np.einsum_path(f"{','.join(terms)}->{last}", *stand_ins, optimize=("greedy", sys.maxsize))
    return [tuple(map(int, step)) for step in path[1:]]


def _as_equation(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    """Admit the operands as one list, and NumPy's `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    match args:
        case [str(equation), [Tensor(), *_] as operands]:
            return [equation, *operands], keywords
        case [Tensor(), [*_], *_]:
            equation = ",".join(map(_term, args[1::2]))
            if len(args) % 2:
                return [f"{equation}->{_term(args[-1])}", *args[:-1:2]], keywords
            return [equation, *args[::2]], keywords
    return args, keywords


def _term(numbers: Any) -> str:
    if not isinstance(numbers, list | tuple) or any(each not in (..., *range(len(_LETTERS))) for each in numbers):
        raise Refusal(f"a list of labels holds ... and integers from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if each is ... else _LETTERS[each] for each in numbers)


@function(
    sample("einsum('bij,bjk->bik', a, b)", a=(2, 2, 3), b=(2, 3, 4)),
    sample("einsum('kj, ji', a, b)", a=(2, 3), b=(3, 4)),
    sample("einsum('...ij,...j->i...', a, b)", a=(2, 1, 2, 3), b=(4, 3)),
    sample("einsum('iji->j', x)", x=(3, 2, 3)),
    sample("einsum('ii', x)", x=(3, 3)),
    sample("einsum('i,ij,j,->', a, b, a, c)", a=(3,), b=(3, 3), c=()),
    sample("einsum('ij,ij->ji', a, b)", a=(2, 3), b=(1, 3)),
    sample("einsum(a, [0, 1], b, [1, 2], [2, 0])", a=(2, 3), b=(3, 4)),
    respell=_as_equation,
)
def einsum(equation: str, *operands: Tensor, optimize: bool | str = False) -> Tensor:
    """Multiply the operands and sum over the labels that the output lacks, as in `einsum("ij,jk->ik", a, b)`."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise Refusal(f"the equation has {len(terms)} terms for {len(operands)} operands")
    factors = [_without_repeats(x, _labels(term, x.ndim)) for term, x in zip(terms, operands, strict=True)]
    sizes = _sizes(factors)
    labels = _output_labels(output if arrow else _implicit_output(inputs), sizes)

    factors = [_without_broadcast_axes(factor, sizes) for factor in factors]
    for step in _order(factors, labels, sizes):
        product, *rest = (factors[position] for position in step)
        factors = [factor for position, factor in enumerate(factors) if position not in step]
        while rest:
            factor, *rest = rest
            still_needed = set(labels).union(*(later.labels for later in (*rest, *factors)))
            product = _contract(product, factor, still_needed, sizes)
        factors.append(product)
    total = factors[0].keeping(labels).arranged(*([label] for label in labels))
    return total > 0 if all(x.is_bool for x in operands) else total
