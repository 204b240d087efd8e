"""The parameters of a user's function, and which input goes to which."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from gaudit.subjects.in_python.nests import Nest

MODULE = "_module"  # The setting by which a JAX module that is a pytree reaches its own call.


class Signature(NamedTuple):
    """Empty for a built-in function, which does not tell its parameters."""

    positional: tuple[str, ...] = ()
    positional_only: tuple[str, ...] = ()  # The first of `positional`.
    keyword_only: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()
    takes_any_keyword: bool = False  # And no further positional argument.

    @classmethod
    def of(cls, function: Callable[..., Any], skip: int = 0) -> "Signature":
        """`skip` leaves out leading parameters that the caller does not fill, such as `ctx`."""
        try:
            parameters = list(inspect.signature(function).parameters.values())[skip:]
        except (TypeError, ValueError):
            return cls()
        return cls(
            positional=tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD),
            positional_only=tuple(each.name for each in parameters if each.kind is each.POSITIONAL_ONLY),
            keyword_only=tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY),
            optional=frozenset(each.name for each in parameters if each.default is not each.empty),
            takes_any_keyword={each.kind for each in parameters} & {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
            == {Parameter.VAR_KEYWORD},
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keyword_only

    @property
    def required(self) -> list[str]:
        """The positional parameters that have no default."""
        return [name for name in self.positional if name not in self.optional]

    def arrange(self, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments of a call.

        Inputs fill, in order, the places that `settings` leave. One goes by name where the parameter is keyword-only,
        or where the names show that an optional parameter is left out: `x, weight` for `f(x, eps=1e-6, weight=None)`.
        """
        inputs = dict(inputs)
        settings = {name: each.build(inputs) if isinstance(each, Nest) else each for name, each in settings.items()}
        if MODULE not in self.names:  # The reference of a JAX module may be a plain function.
            settings.pop(MODULE, None)
        if self.takes_any_keyword and inputs.keys() & set(self.positional):
            settings |= {
                name: inputs.pop(name)
                for name in list(inputs)
                if name not in self.names and not set(self.required) - {*inputs, *settings}
            }
        pending = {name: value for name, value in inputs.items() if name not in self.keyword_only}
        keywords = {**settings, **{name: inputs[name] for name in self.keyword_only if name in inputs}}
        are_named_alike = list(pending) == [name for name in self.positional if name in pending]
        arguments = []
        for name in self.positional:
            if name in keywords and (pending or name in self.positional_only):
                arguments.append(keywords.pop(name))
            elif not pending or (are_named_alike and name in self.optional and name not in pending):
                return arguments, keywords | pending
            else:
                arguments.append(pending.pop(next(iter(pending))))
        return [*arguments, *pending.values()], keywords
