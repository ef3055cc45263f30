"""The compiled pass on a board."""

from typing import Any

from pfplab.compiler.choosing.choice import Choice
from pfplab.compiler.model import CompiledModel
from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import Program
from pfplab.compiler.remote.runner import RemotePass, RemoteRunner
from pfplab.errors import InputError
from pfplab.network import Network, in_order
from pfplab.results.timing import Timer


class RemoteModel(CompiledModel):
    """A `CompiledModel` whose calls run on a board."""

    def __init__(self, runner: RemoteRunner, net: Network, covariance: str, options: Options, choice: Choice) -> None:
        self._runner = runner
        super().__init__(net, covariance, 1, options, choice)

    def _load(self, program: Program, weights: Any, threads: int) -> RemotePass:
        return RemotePass(self._runner, program, weights)

    def _timer(self, x: Any) -> Timer:
        """By the board's clock, which leaves out the transfers."""
        loaded: Any = self._pass_for(x, False)
        return loaded.timer(in_order(x, self.net))

    def __copy__(self) -> "RemoteModel":
        """A model that shares the connection, since the board takes one client."""
        return RemoteModel(self._runner, self.net, self.covariance, self._options, self._choice)

    def __deepcopy__(self, memo: dict[int, Any]) -> "RemoteModel":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        raise InputError("A model on a board cannot be pickled. Send the network, and compile it there.")

    def __repr__(self) -> str:
        return f"{super().__repr__()} on {self._runner.connection}"
