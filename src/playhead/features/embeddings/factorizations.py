"""Four ways to turn who played what into vectors."""

from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.features.embeddings.embedding import Embedding, Outputs
from playhead.features.generator import GENERATORS


def _truncated_svd(matrix: Any, dimensions: int, seed: int) -> tuple[Array, Array]:
    from sklearn.utils.extmath import randomized_svd

    left, strengths, right = randomized_svd(
        matrix, min(dimensions, *matrix.shape), n_iter=4, random_state=seed
    )
    return left * strengths, right.T * strengths


@GENERATORS.register
class Svd(Embedding):
    """Truncated SVD of the sparse 0/1 user × item matrix."""

    kind: str = "svd"

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        return _truncated_svd(matrix.sign(), self.dimensions, seed)


@GENERATORS.register
class CosineClusters(Embedding):
    """Users clustered by the cosine similarity of the sets of items that they played.

    With X the 0/1 matrix scaled to rows of length 1, the similarities are X·Xᵀ. Its leading eigenvectors are the
    singular vectors of X, so the users are clustered on those, and no user × user matrix is formed.
    """

    kind: str = "cosine_clusters"
    outputs: Outputs = ("cluster", "distance")

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        from sklearn.preprocessing import normalize

        return _truncated_svd(normalize(matrix.sign()), self.dimensions, seed)


@GENERATORS.register
class User2vec(Embedding):
    """A skip-gram net with one hidden layer: user in, their items out (gensim's distributed bag of words).

    It trains for up to `epochs`, on at most `budget` plays in all. Past that, the busiest users' plays are sampled. If
    the users alone pass it, at ten plays each, it learns the items from the busiest, and places users at their items.
    """

    kind: str = "user2vec"
    dimensions: int = Field(128, ge=1, le=1024)
    epochs: int = Field(20, ge=1)
    budget: int = Field(10_000_000, ge=1)

    FEWEST_EPOCHS: ClassVar[int] = 5
    PLAYS_PER_USER: ClassVar[int] = 10  # what gensim spends on starting a document
    LONGEST_DOCUMENT: ClassVar[int] = 10_000  # gensim drops the rest without a word

    def require_libraries(self) -> None:
        if not find_spec("gensim"):
            raise InputError(
                "user2vec needs gensim, which has no wheel for Python 3.14. Build it, or use svd or als."
            )

    def load(self) -> None:
        import gensim.models.doc2vec  # noqa: F401

        super().load()

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        most = max(2, self.budget // (self.PLAYS_PER_USER * min(self.epochs, self.FEWEST_EPOCHS)))
        if matrix.shape[0] <= most:
            return self._learn(matrix, seed)
        busiest = np.argsort(-matrix.getnnz(axis=1), kind="stable")[:most]
        items = self._learn(matrix[busiest], seed)[1]
        return matrix @ items, items

    def _learn(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        from gensim.models.doc2vec import Doc2Vec, TaggedDocument

        random = np.random.default_rng(seed)
        plays = np.asarray(matrix.sum(axis=1)).ravel()
        epochs = min(self.epochs, max(self.FEWEST_EPOCHS, self.budget // int(plays.sum())))
        most = int(plays.max())
        while most > 1 and np.minimum(plays, most).sum() * epochs > self.budget:
            most = most * 9 // 10
        words = np.array([str(item) for item in range(matrix.shape[1])], object)
        documents = []
        for user in random.permutation(matrix.shape[0]):
            own = slice(*matrix.indptr[user : user + 2])
            items = words[
                random.permutation(np.repeat(matrix.indices[own], matrix.data[own].astype(int)))[
                    :most
                ]
            ]
            for start in range(0, len(items), self.LONGEST_DOCUMENT):
                documents.append(
                    TaggedDocument(
                        items[start : start + self.LONGEST_DOCUMENT].tolist(), [int(user)]
                    )
                )
        net = Doc2Vec(  # one worker, since several do not repeat
            dm=0,
            vector_size=self.dimensions,
            min_count=1,
            sample=0,
            alpha=0.05,
            workers=1,
            seed=seed,
        )
        net.build_vocab(documents)
        # gensim seeds these from the hash of a text, which changes with each process.
        net.dv.vectors[:] = random.uniform(-1, 1, net.dv.vectors.shape) / self.dimensions
        net.train(documents, total_examples=len(documents), epochs=epochs)
        item_vectors = np.zeros((matrix.shape[1], self.dimensions), np.float32)
        item_vectors[np.array(net.wv.index_to_key, int)] = net.syn1neg
        return net.dv.vectors, item_vectors


@GENERATORS.register
class Als(Embedding):
    """Alternating least squares for implicit feedback, with confidence 1 + `weight` · log(1 + plays)."""

    kind: str = "als"
    iterations: int = Field(10, ge=1)
    weight: float = Field(10, gt=0)
    l2: float = Field(10, gt=0)

    def load(self) -> None:
        import implicit.cpu.als  # noqa: F401

        super().load()

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        from implicit.cpu.als import AlternatingLeastSquares

        confidence = matrix.copy()
        confidence.data = 1 + np.float32(self.weight) * np.log1p(confidence.data)
        als = AlternatingLeastSquares(
            min(self.dimensions, *matrix.shape),
            self.l2,
            iterations=self.iterations,
            num_threads=1,
            random_state=seed,
        )
        als.fit(confidence, show_progress=False)
        return als.user_factors, als.item_factors
