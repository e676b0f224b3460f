from contextlib import closing, suppress
from pathlib import Path

from potvla.cli.arguments import Serve
from potvla.cli.output import CommandResult, print_status
from potvla.errors import needs_extra
from potvla.net.rpc import RpcServer, check_address
from potvla.policies.checkpoint import SHIPPED, is_lerobot_checkpoint
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.policies.remote.server import ServablePolicy, WaypointPolicyAdapter, make_endpoints


def run_command(command: Serve) -> CommandResult:
    check_address(command.host, command.port)
    with closing(RpcServer(make_endpoints(_load(command.policy or SHIPPED)), command.host, command.port)) as server:
        print_status(f"Serving at groot://{server.address}. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            while True:
                server.handle_request()
    return CommandResult({"url": f"groot://{server.address}"}, "")


def _load(directory: Path) -> ServablePolicy:
    if not is_lerobot_checkpoint(directory):
        return WaypointPolicyAdapter(OnnxPolicy(directory))
    with needs_extra("train"):
        from potvla.groot.inference import GrootInferencePolicy

    return GrootInferencePolicy(directory)
