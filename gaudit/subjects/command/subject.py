"""A program in any language that answers each line of JSON with one line."""

from gaudit.expressions import names_read
from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.subjects.command.process import Program, keep, take_running
from gaudit.subjects.command.replies import ProtocolError, read_reply
from gaudit.subjects.command.requests import case_fields, write_request
from gaudit.subjects.in_python.device_faults import device_faults
from gaudit.subjects.protocol import Request, Response, Subject
from gaudit.subjects.wrappers.natural_form import in_natural_form


class CommandSubject(Subject):
    ways = ("calls", "frozen", "aliases")  # Its answer says whether it did.

    def __init__(self, spec: SubjectSpec, case: Case, calls: CallList | None) -> None:
        self.command = spec.command
        self.folder = spec.folder.resolve()
        self.location = spec.location
        self.fields = case_fields(case, calls)
        self.read_by_loss = names_read(case.loss)
        self.has_asked = False

    @in_natural_form
    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a command has no '{request.mode}' mode")
        if request.order == "reseeded":
            raise Unsupported("a command has generators of its own")
        if request.second_upstream is not None:
            raise Unsupported("the backward pass of a command cannot be differentiated")
        is_first, self.has_asked = not self.has_asked, True
        try:
            if program := take_running(self.command, self.folder):
                try:
                    return self._ask(program, request)
                except ProtocolError:
                    # An earlier case may have left it dying, or with a line unread. That must not cost this one.
                    if not is_first:
                        raise
            return self._ask(Program(self.command, self.folder), request)
        except GauditError as error:
            error.location = error.location or self.location
            raise

    def _ask(self, program: Program, request: Request) -> Response:
        number = program.answered + 1
        try:
            line = program.exchange(write_request(number, request, self.fields))
            with device_faults():
                response = read_reply(line, number, request, may_lack=self.read_by_loss)
        except (SubjectError, Unsupported):  # These are proper answers.
            keep(program)
            raise
        except BaseException:
            program.kill()
            raise
        keep(program)
        return response
