"""GraphSAGE on the transition graph, with attention over the steps so far (as in PBKV).

Logs lack the hidden state that PBKV also reads, so features of the request stand in for it. This
is the only module that imports torch.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from agenttrace.core import Array
from agenttrace.training.graph import Graph, Operand, ints
from agenttrace.training.next_agent.steps import STEPS_AHEAD
from agenttrace_predictors.inputs import HISTORY_LENGTH

_WIDTH = 32
_HIDDEN = 96
_HEADS = 4
# SAGEConv takes no edge weights, so an edge is repeated in proportion to its probability.
_EDGES_PER_NODE = 20
_BATCH_ROWS = 256
_STEPS_PER_CHECK = 20
_MAX_CHECKS = 40
_PATIENCE_CHECKS = 3
# The next step matters most; later ones mostly regularize.
_STEP_WEIGHTS = (1.0, 0.5, 0.5)


def transition_edges(current: Array, following: Array, labels: int) -> Tensor:
    """Each step hears from the steps that follow it."""
    counts = np.zeros((labels, labels))
    np.add.at(counts, (current[following >= 0], following[following >= 0]), 1)
    repeats = np.round(_EDGES_PER_NODE * counts / counts.sum(1, keepdims=True).clip(1)).astype(int)
    source, target = np.nonzero(repeats)
    return torch.from_numpy(np.repeat([target, source], repeats[source, target], axis=1))


class Network(nn.Module):
    def __init__(self, edges: Tensor, labels: int, features: int) -> None:
        super().__init__()
        self.edges = edges
        self.nodes = nn.Parameter(torch.randn(labels, _WIDTH))
        self.first, self.second = SAGEConv(_WIDTH, _WIDTH), SAGEConv(_WIDTH, _WIDTH)
        self.places = nn.Parameter(torch.randn(HISTORY_LENGTH, _WIDTH) * 0.3)
        self.recency = nn.Parameter(
            -torch.outer(0.35 ** torch.arange(_HEADS) * 2, torch.arange(HISTORY_LENGTH))
        )
        self.query = nn.Linear(_WIDTH, _HEADS * _WIDTH)
        self.request = nn.Linear(features, _WIDTH)
        self.hidden = nn.Linear((_HEADS + 2) * _WIDTH, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, STEPS_AHEAD * labels)
        self.dropout = nn.Dropout(0.2)

    def embeddings(self) -> Tensor:
        neighbourhood: Tensor = self.second(self.first(self.nodes, self.edges).relu(), self.edges)
        return neighbourhood

    def forward(self, path: Tensor, features: Tensor) -> Tensor:
        """Logits of shape [rows, steps, labels]."""
        steps = nn.functional.embedding(path, self.embeddings())
        current, earlier = steps[:, 0], steps[:, 1:] + self.places
        query = self.query(current).view(-1, _HEADS, _WIDTH)
        attention = (query @ earlier.mT / _WIDTH + self.recency).softmax(-1)
        joined = torch.cat([current, (attention @ earlier).flatten(1), self.request(features)], 1)
        logits: Tensor = self.out(self.dropout(self.hidden(joined).relu()))
        return logits.view(len(path), STEPS_AHEAD, -1)

    def probabilities(self, path: Array, features: Array) -> Array:
        with torch.no_grad():
            return np.asarray(self(torch.from_numpy(path), torch.from_numpy(features)).softmax(-1))

    def add_probabilities(self, graph: Graph, path: str, features: str) -> str:
        """``forward`` in ONNX. The transition graph is fixed, so GraphSAGE becomes a table."""
        op = graph.op

        def array(tensor: Tensor) -> Array:
            return tensor.detach().numpy()

        def linear(layer: nn.Linear, values: Operand) -> str:
            return op("Gemm", values, array(layer.weight), array(layer.bias), transB=1)

        steps = op("Gather", array(self.embeddings()), path)
        current = graph.columns([graph.slice(steps, 0, 1)])
        earlier = op("Add", graph.slice(steps, 1, HISTORY_LENGTH + 1), array(self.places))
        query = op("Reshape", linear(self.query, current), ints(-1, _HEADS, _WIDTH))
        likeness = op("Div", op("MatMul", query, op("Transpose", earlier, perm=[0, 2, 1])), _WIDTH)
        attention = op("Softmax", op("Add", likeness, array(self.recency)))
        attended = op("MatMul", attention, earlier)
        joined = graph.columns([current, attended, linear(self.request, features)])
        logits = linear(self.out, op("Relu", linear(self.hidden, joined)))
        return op("Softmax", op("Reshape", logits, ints(-1, STEPS_AHEAD, len(self.nodes))))


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """One thread fixes the order of sums. The caller's random state and threads are put back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def fit_network(
    path: Array, features: Array, targets: Array, is_validation: Array, labels: int, seed: int
) -> Network:
    """The validation rows choose when to stop."""
    data = [torch.from_numpy(values) for values in (path, features, targets)]
    train, validation = (
        torch.from_numpy(np.flatnonzero(m)) for m in (~is_validation, is_validation)
    )

    def loss(network: nn.Module, rows: Tensor) -> Tensor:
        logits = network(data[0][rows], data[1][rows]).mT
        losses = nn.functional.cross_entropy(
            logits, data[2][rows], ignore_index=-1, reduction="none"
        )
        return (losses * torch.tensor(_STEP_WEIGHTS)).mean()

    with _repeatable(seed):
        edges = transition_edges(path[~is_validation, 0], targets[~is_validation, 0], labels)
        network = Network(edges, labels, features.shape[1])
        # A running average of the weights is steadier than the weights, with no schedule to tune.
        average = copy.deepcopy(network).eval()
        optimizer = torch.optim.AdamW(network.parameters(), lr=0.008, weight_decay=0.1, fused=True)
        best, least_loss, best_check = average, np.inf, 0
        for check in range(_MAX_CHECKS):
            for _ in range(_STEPS_PER_CHECK):
                optimizer.zero_grad()
                torch.autograd.backward(
                    loss(network, train[torch.randint(len(train), (_BATCH_ROWS,))])
                )
                optimizer.step()
                for kept, latest in zip(average.parameters(), network.parameters(), strict=True):
                    kept.data.lerp_(latest.data, 0.05)
            with torch.no_grad():
                validation_loss = float(loss(average, validation))
            if validation_loss < least_loss * 0.999:
                best, least_loss, best_check = copy.deepcopy(average), validation_loss, check
            elif check - best_check >= _PATIENCE_CHECKS:
                break
    return best
