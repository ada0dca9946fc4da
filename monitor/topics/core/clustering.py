"""Clustering of embeddings into a number of clusters that is found from the data.

This is spectral clustering of the nearest-neighbor graph. One eigendecomposition serves every
candidate number of clusters, and the product of silhouette and modularity selects among them.
Time and memory are quadratic in the number of embeddings, so pass a sample.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import linalg, sparse

from monitor.topics.core.vectors import UNASSIGNED, Labels, Vectors, normalize_rows

MIN_CLUSTER_SIZE = 5
MAX_CLUSTER_COUNT = 150
#: Embeddings above this cosine similarity count as one, or templates would fill every neighborhood.
_DUPLICATE_SIMILARITY = 0.95
#: A repeated embedding leaves its cluster if it is less similar than this to the rest, on a scale
#: from the mean similarity of all embeddings (0) to identity (1).
_MIN_REPEATED_SIMILARITY = 0.3
#: A smaller sample has smaller clusters, so it gets a third of the square root of its size.
_MAX_NEIGHBOR_COUNT = 15
_MIN_NEIGHBOR_COUNT = 3
_MIN_NEIGHBOR_SIMILARITY = 0.1
#: The fraction of the mean that is subtracted, to discount what all requests have in common.
_CENTERING = 0.5
#: The weight of the direct similarity, which groups components that no edge connects.
_DIRECT_WEIGHT = 0.02
_SELF_LOOP_WEIGHT = 0.001
#: The candidates have 2 to `embedding count / _MIN_MEAN_SIZE` clusters, or at least 2 to 8.
_MIN_MEAN_SIZE = 8
_CANDIDATE_COUNT = 26
_REFINEMENT_COUNT = 4
#: Subspace iteration: extra columns, orthogonalizations, and multiplications before each of those.
_EXTRA_COLUMN_COUNT = 20
_ORTHOGONALIZATION_COUNT = 4
_MULTIPLICATION_COUNT = 10
#: Added to each eigenvalue, so that negative ones do not dominate the iteration.
_SPECTRUM_SHIFT = 0.5


def cluster_embeddings(vectors: Vectors) -> Labels:
    """Return a cluster index for each row. Clusters below MIN_CLUSTER_SIZE are UNASSIGNED."""
    representatives, inverse = np.unique(_find_representatives(vectors), return_inverse=True)
    if len(representatives) < 3:
        labels = np.arange(len(representatives))
    else:
        distinct, counts = center_rows(vectors[representatives]), np.bincount(inverse)
        labels = _separate_repeated_rows(distinct, counts, _select_clustering(distinct, counts))
    labels = labels[inverse]
    is_large = np.bincount(labels) >= MIN_CLUSTER_SIZE
    return np.where(is_large[labels], np.cumsum(is_large)[labels] - 1, UNASSIGNED)


def center_rows(vectors: Vectors) -> Vectors:
    """Subtract part of the mean from each row, and restore its unit length."""
    return normalize_rows(vectors - _CENTERING * vectors.mean(axis=0))


def _find_representatives(vectors: Vectors) -> Labels:
    """Return, for each row, the index of a near duplicate that represents it."""
    is_duplicate = vectors @ vectors.T >= _DUPLICATE_SIMILARITY
    representatives = np.full(len(vectors), UNASSIGNED)
    for index, row in enumerate(is_duplicate):
        if representatives[index] == UNASSIGNED:
            representatives[row & (representatives == UNASSIGNED)] = index
            representatives[index] = index
    return representatives


def _select_clustering(vectors: Vectors, counts: Labels) -> Labels:
    """Cluster distinct `vectors`, each of which represents `counts` embeddings."""
    max_count = min(max(8, int(counts.sum()) // _MIN_MEAN_SIZE), len(vectors), MAX_CLUSTER_COUNT)
    graph = _build_graph(vectors)
    eigenvectors = _compute_eigenvectors(graph, vectors, max_count)

    @cache
    def evaluate_count(count: int) -> tuple[float, Labels]:
        labels = _discretize_eigenvectors(eigenvectors[:, :count])
        coordinates = normalize_rows(eigenvectors[:, :count])
        for _ in range(_REFINEMENT_COUNT):
            labels = _refine_labels(coordinates, counts, labels)
        modularity = max(_compute_modularity(graph, labels), 0)
        labels = _refine_labels(vectors, counts, labels)
        return modularity * _compute_silhouette(vectors, counts, labels), labels

    def select_count(candidates: Iterable[int]) -> int:
        return max(candidates, key=lambda count: evaluate_count(count)[0])

    best = select_count(map(round, np.geomspace(2, max_count, _CANDIDATE_COUNT).tolist()))
    best = select_count(range(max(2, best - 3), min(max_count, best + 3) + 1))
    return evaluate_count(best)[1]


def _separate_repeated_rows(vectors: Vectors, counts: Labels, labels: Labels) -> Labels:
    """Give its own cluster to each row that is frequent enough for one, and unlike its cluster.

    A suggested prompt is a single node of the graph, which joins its neighbors however distant.
    """
    remainders = normalize_rows(sum_by_label(vectors, labels)[labels] - vectors)
    mean_similarity = (vectors.mean(axis=0) ** 2).sum()
    min_similarity = mean_similarity + _MIN_REPEATED_SIMILARITY * (1 - mean_similarity)
    is_unlike = (vectors * remainders).sum(axis=1) < min_similarity
    is_separate = is_unlike & (counts >= MIN_CLUSTER_SIZE)
    return np.where(is_separate, labels.max() + np.cumsum(is_separate), labels)


def _compute_eigenvectors(graph: sparse.csr_array, vectors: Vectors, count: int) -> Vectors:
    """Return the leading `count` eigenvectors of the normalized adjacency matrix, as columns.

    This is subspace iteration, because Lanczos misses the repeated eigenvalues of a disconnected
    graph, and a dense solver takes cubic time. The start is seeded, so the result is repeatable.
    """
    row_count = len(vectors)
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    matrix = scale @ graph @ scale + _SPECTRUM_SHIFT * sparse.eye_array(row_count, dtype=np.float32)
    shape = row_count, min(count + _EXTRA_COLUMN_COUNT, row_count)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_ORTHOGONALIZATION_COUNT):
        for _ in range(_MULTIPLICATION_COUNT):
            basis = matrix @ basis
        basis = linalg.qr(basis, mode="economic")[0]
    projections = vectors.T @ basis
    reduced = basis.T @ (matrix @ basis) + _DIRECT_WEIGHT / row_count * projections.T @ projections
    eigenvectors: Vectors = basis @ linalg.eigh(reduced)[1][:, ::-1][:, :count]
    return eigenvectors


def _discretize_eigenvectors(eigenvectors: Vectors) -> Labels:
    """Assign rows by pivoted QR, as scikit-learn's `cluster_qr` does. It needs no random start."""
    pivots = linalg.qr(eigenvectors.T, mode="r", pivoting=True)[1][: eigenvectors.shape[1]]
    left, _, right = linalg.svd(eigenvectors[pivots].T)
    labels: Labels = np.abs(eigenvectors @ (left @ right)).argmax(axis=1)
    return labels


def _compute_modularity(graph: sparse.csr_array, labels: Labels) -> float:
    edges = graph.tocoo()
    weights = edges.data / edges.data.sum()
    inner_weight = weights[labels[edges.row] == labels[edges.col]].sum()
    return float(inner_weight - (np.bincount(labels[edges.row], weights) ** 2).sum())


def _build_graph(vectors: Vectors) -> sparse.csr_array:
    """Connect each row to its nearest neighbors, with weights that fall by rank."""
    row_count = len(vectors)
    neighbor_count = min(max(round(row_count**0.5 / 3), _MIN_NEIGHBOR_COUNT), _MAX_NEIGHBOR_COUNT)
    edge_count = min(1 + neighbor_count, row_count)
    neighbors, weights = [], []
    for start in range(0, row_count, 512):
        distances = -vectors[start : start + 512] @ vectors.T
        nearest = np.argpartition(distances, edge_count - 1)[:, :edge_count]
        distances = np.take_along_axis(distances, nearest, axis=1)
        ranks = distances.argsort().argsort()
        neighbors.append(nearest.copy())
        is_neighbor = (ranks > 0) & (-distances > _MIN_NEIGHBOR_SIMILARITY)
        weights.append(is_neighbor / np.sqrt(np.maximum(ranks, 1)))
    offsets = np.arange(row_count + 1) * edge_count
    entries = np.concatenate(weights, None, dtype=np.float32), np.concatenate(neighbors, None)
    graph = sparse.csr_array((*entries, offsets), shape=(row_count, row_count))
    return graph + graph.T + _SELF_LOOP_WEIGHT * sparse.eye_array(row_count, dtype=np.float32)


def sum_by_label(vectors: Vectors, labels: Labels) -> Vectors:
    """Return the sum of the rows of each cluster. No label may be UNASSIGNED."""
    entries = np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))
    sums: Vectors = sparse.csr_array(entries) @ vectors
    return sums


def _refine_labels(vectors: Vectors, counts: Labels, labels: Labels) -> Labels:
    """Move each row to the nearest centroid of a cluster that is large enough."""
    is_large = np.bincount(labels, counts) >= MIN_CLUSTER_SIZE
    if not is_large.any():
        return np.zeros_like(labels)
    centroids = normalize_rows(sum_by_label(vectors, labels))[is_large]
    nearest: Labels = (vectors @ centroids.T).argmax(axis=1)
    return np.unique(nearest, return_inverse=True)[1]


def _compute_silhouette(vectors: Vectors, counts: Labels, labels: Labels) -> float:
    """Return the mean silhouette under cosine distance. Cluster sums make that take linear time."""
    sizes = np.bincount(labels)
    if len(sizes) == 1:
        return -1.0
    rows = np.arange(len(labels))
    similarities = vectors @ sum_by_label(vectors, labels).T
    own = 1 - (similarities[rows, labels] - 1) / np.maximum(sizes[labels] - 1, 1)
    similarities /= sizes
    similarities[rows, labels] = -1
    nearest = 1 - similarities.max(axis=1)
    scores = (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-9)
    # A cluster of one row is perfect if that row is repeated, and otherwise scores zero.
    return float(np.where(sizes[labels] > 1, scores, counts > 1).mean())
