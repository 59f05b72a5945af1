"""Which machine and port each replica gets, so that a router's command can name them."""

from typing import NamedTuple

from agenttrace.experiment.cluster.cluster import Cluster
from agenttrace.experiment.cluster.group import Group

HOST, PORT = "${HOST:-127.0.0.1}", 8000
# SGLang's decoders ask a prefill replica for its KV at this one.
BOOTSTRAP_PORT = 8998
# Between replicas on one machine. Data-parallel ranks take the ports just above their replica's.
_PORT_STEP = 100


class Place(NamedTuple):
    group: Group
    # Counted from 1. A replica that spans machines has the first of them here.
    machine: int
    first_gpu: int
    added_to_ports: int

    @property
    def host(self) -> str:
        return f"$HOST{self.machine}"

    @property
    def port(self) -> int:
        return PORT + self.added_to_ports

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def places_of(cluster: Cluster) -> list[Place]:
    """Replicas fill the machines in order."""
    places: list[Place] = []
    for group in (each for each in cluster.groups for _ in range(each.plan.count)):
        place = Place(group, 1, 0, 0)
        if places:
            before, machine, first_gpu, added = places[-1]
            free_gpu = first_gpu + before.gpus
            place = Place(group, machine + before.machines, 0, 0)
            if before.gpu == group.gpu and free_gpu + group.gpus <= group.machine_gpus:
                place = Place(group, machine, free_gpu, added + _PORT_STEP)
        places.append(place)
    return places


def router_fields(places: list[Place]) -> dict[str, str]:
    """The replicas' addresses, in each form that some router's command takes them."""

    def each(form: str, role: str | None = None) -> str:
        chosen = (one for one in places if role in (None, one.group.plan.role))
        return " ".join(
            form.format(one.address, BOOTSTRAP_PORT + one.added_to_ports) for one in chosen
        )

    return {
        "urls": each("http://{}"),
        "upstreams": each("--upstream http://{}"),
        "prefills": each("--prefill http://{}", "prefill"),
        "bootstrapped_prefills": each("--prefill http://{} {}", "prefill"),
        "decodes": each("--decode http://{}", "decode"),
    }


def placement_note(places: list[Place]) -> str:
    last = places[-1].machine + places[-1].group.machines - 1
    machines = "the machine $HOST1" if last == 1 else f"the machines $HOST1 to $HOST{last}"
    text = (
        f"the replicas fill {machines} in the order above, and the router runs on the first, each "
        "with HOST set to its machine's IP address"
    )
    if not (shared := {one.machine for one in places if one.first_gpu}):
        return text
    shares = dict.fromkeys(
        "CUDA_VISIBLE_DEVICES="
        + ",".join(map(str, range(one.first_gpu, one.first_gpu + one.group.gpus)))
        + (f" and {one.added_to_ports} added to its own ports" if one.added_to_ports else "")
        for one in places
        if one.machine in shared
    )
    return f"{text}. Replicas that share one take, in turn: {'; '.join(shares)}"
