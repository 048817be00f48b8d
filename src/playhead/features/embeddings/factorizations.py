"""Four ways to turn who played what into vectors."""

from importlib.util import find_spec
from typing import Any, ClassVar, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.features.embeddings.embedding import Embedding, Outputs
from playhead.features.embeddings.vectors import Vectors
from playhead.features.generator import GENERATORS


def _truncated_svd(matrix: Any, dimensions: int, seed: int) -> Vectors:
    from sklearn.utils.extmath import randomized_svd

    rank = min(dimensions, *matrix.shape)
    left, strengths, right = randomized_svd(matrix, rank, n_iter=4, random_state=seed)
    return Vectors(left * strengths, right.T * strengths)


@GENERATORS.register
class Svd(Embedding):
    """Truncated SVD of the sparse 0/1 user × item matrix."""

    kind: str = "svd"

    @override
    def embed(self, matrix: Any, seed: int) -> Vectors:
        return _truncated_svd(matrix.sign(), self.dimensions, seed)


@GENERATORS.register
class CosineClusters(Embedding):
    """Users clustered by the cosine similarity of the sets of items that they played.

    With X the 0/1 matrix scaled to rows of length 1, the similarities are X·Xᵀ. Its leading
    eigenvectors are the singular vectors of X, so the users are clustered on those, and no
    user × user matrix is formed.
    """

    kind: str = "cosine_clusters"
    outputs: Outputs = ("cluster", "distance")

    @override
    def embed(self, matrix: Any, seed: int) -> Vectors:
        from sklearn.preprocessing import normalize

        return _truncated_svd(normalize(matrix.sign()), self.dimensions, seed)


@GENERATORS.register
class User2vec(Embedding):
    """A skip-gram net with one hidden layer: user in, their items out (gensim's distributed bag of
    words).

    It trains for up to `epochs`, on at most `budget` plays in all. Past that, the busiest users'
    plays are sampled. If the users alone pass it, at ten plays each, it learns the items from the
    busiest, and places users at their items.
    """

    kind: str = "user2vec"
    dimensions: int = Field(128, ge=1, le=1024)
    epochs: int = Field(20, ge=1)
    budget: int = Field(10_000_000, ge=1)

    FEWEST_EPOCHS: ClassVar[int] = 5
    PLAYS_PER_USER: ClassVar[int] = 10  # what gensim spends on starting a document
    LONGEST_DOCUMENT: ClassVar[int] = 10_000  # gensim drops the rest without a word

    @override
    def require_libraries(self) -> None:
        if not find_spec("gensim"):
            raise InputError(
                "user2vec needs gensim, whose release does not build on Python 3.14 or later. "
                "Install it from its repository, or use svd or als."
            )

    @override
    def load(self) -> None:
        import gensim.models.doc2vec  # noqa: F401

        super().load()

    @override
    def embed(self, matrix: Any, seed: int) -> Vectors:
        least_cost_of_user = self.PLAYS_PER_USER * min(self.epochs, self.FEWEST_EPOCHS)
        most_users = max(2, self.budget // least_cost_of_user)
        if matrix.shape[0] <= most_users:
            return self._learn(matrix, seed)
        busiest = np.argsort(-matrix.getnnz(axis=1), kind="stable")[:most_users]
        items = self._learn(matrix[busiest], seed).items
        return Vectors(matrix @ items, items)

    def _learn(self, matrix: Any, seed: int) -> Vectors:
        from gensim.models.doc2vec import Doc2Vec

        random = np.random.default_rng(seed)
        plays_by_user = np.asarray(matrix.sum(axis=1)).ravel()
        affordable_epochs = self.budget // int(plays_by_user.sum())
        epochs = min(self.epochs, max(self.FEWEST_EPOCHS, affordable_epochs))
        documents = self._documents(matrix, self._most_plays(plays_by_user, epochs), random)
        net = Doc2Vec(
            dm=0,
            vector_size=self.dimensions,
            min_count=1,
            sample=0,
            alpha=0.05,
            workers=1,  # several would give another result each time
            seed=seed,
        )
        net.build_vocab(documents)
        # gensim seeds these from the hash of a text, which changes with each process.
        net.dv.vectors[:] = random.uniform(-1, 1, net.dv.vectors.shape) / self.dimensions
        net.train(documents, total_examples=len(documents), epochs=epochs)
        item_vectors = np.zeros((matrix.shape[1], self.dimensions), np.float32)
        item_vectors[np.array(net.wv.index_to_key, int)] = net.syn1neg  # the output weights
        return Vectors(net.dv.vectors, item_vectors)

    def _most_plays(self, plays_by_user: Array, epochs: int) -> int:
        """Return how many of its plays a user may keep, so that training fits the budget."""
        most = int(plays_by_user.max())
        while most > 1 and np.minimum(plays_by_user, most).sum() * epochs > self.budget:
            most = most * 9 // 10
        return most

    def _documents(self, matrix: Any, most_plays: int, random: np.random.Generator) -> list[Any]:
        """Return the plays, shuffled, as gensim takes them: items are words, and users are tags."""
        from gensim.models.doc2vec import TaggedDocument

        word_of_item = np.array([str(item) for item in range(matrix.shape[1])], object)
        documents = []
        for user in random.permutation(matrix.shape[0]):
            cells = slice(matrix.indptr[user], matrix.indptr[user + 1])
            plays = np.repeat(matrix.indices[cells], matrix.data[cells].astype(int))
            sample = random.permutation(plays)[:most_plays]
            words = word_of_item[sample].tolist()
            for start in range(0, len(words), self.LONGEST_DOCUMENT):
                end = start + self.LONGEST_DOCUMENT
                documents.append(TaggedDocument(words[start:end], [int(user)]))
        return documents


@GENERATORS.register
class Als(Embedding):
    """Alternating least squares for implicit feedback, with confidence
    1 + `weight` · log(1 + plays).
    """

    kind: str = "als"
    iterations: int = Field(10, ge=1)
    weight: float = Field(10, gt=0)
    l2: float = Field(10, gt=0)

    @override
    def load(self) -> None:
        import implicit.cpu.als  # noqa: F401

        super().load()

    @override
    def embed(self, matrix: Any, seed: int) -> Vectors:
        from implicit.cpu.als import AlternatingLeastSquares

        confidence = matrix.copy()
        confidence.data = 1 + np.float32(self.weight) * np.log1p(confidence.data)
        als = AlternatingLeastSquares(
            factors=min(self.dimensions, *matrix.shape),
            regularization=self.l2,
            iterations=self.iterations,
            num_threads=1,
            random_state=seed,
        )
        als.fit(confidence, show_progress=False)
        return Vectors(als.user_factors, als.item_factors)
