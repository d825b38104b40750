"""The paper's equations as written, in float64 NumPy, one post and one query at a time."""

import jax
import numpy as np


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(layer, x):
    kernel = np.concatenate([layer[name] for name in sorted(layer) if name != "bias"])
    return x @ kernel + layer["bias"]


def mlp(layers, *parts):
    return dense(layers["output"], np.maximum(dense(layers["hidden"], np.concatenate(parts)), 0))


def attentive_average(params, vectors, width):
    """Eq. 1."""
    if not len(vectors):
        return np.zeros(width)
    f = np.array([mlp(params["words"], v) for v in vectors])
    if "attention" not in params:
        return f.mean(axis=0)
    return softmax(np.array([mlp(params["attention"], one)[0] for one in f])) @ f


def encode(params, image, hashtags, title, width):
    """Eq. 2-3 and the fusion MLP."""
    h = attentive_average(params["hashtags"], hashtags, width)
    t = attentive_average(params["title"], title, width)
    if "image_gate" in params:
        h, t = (
            h * sigmoid(mlp(params["hashtags_gate"], t)),
            t * sigmoid(mlp(params["title_gate"], h)),
        )
        image = image * sigmoid(mlp(params["image_gate"], h, t))
    return mlp(params["fusion"], image, h, t)


def d(a, b):
    return ((a - b) ** 2).sum()


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def distance(metric, params, posts, query):
    """Eq. 4-11, with t scaled to mean 1, and DN4's negated similarity."""
    if metric == "nearest":
        return min(d(f, query) for f in posts)
    if metric == "dn4":
        return -sum(sorted(cosine(f, query) for f in posts)[-3:])
    stat = np.concatenate([posts.mean(0), posts.std(0), posts.min(0), posts.max(0)])
    w, t = np.zeros(len(posts)), 1
    if metric in ("v", "u+v", "full"):
        w += [mlp(params["v"], f, stat)[0] for f in posts]
    if metric in ("u+v", "full"):
        w -= [np.log1p(np.exp(params["gamma"])) * d(f, query) for f in posts]
    if metric in ("average_scaled", "full"):
        t = softmax(mlp(params["t"], stat)) * len(query)
    return d(t * (softmax(w) @ posts), t * query)


def objective(name, positive, negatives):
    """Of distances."""
    if name == "classification":
        return -np.log(np.exp(-positive) / (np.exp(-positive) + np.exp(-negatives).sum()))
    if name == "triplet":
        return np.maximum(0, 1 + positive - negatives).mean()
    if name == "bpr":
        return -np.log(sigmoid(negatives - positive)).mean()
    return positive + (np.maximum(0, 1 - np.sqrt(np.maximum(negatives, 0))) ** 2).mean()


def pcd_photo(params, features):
    """PCD's tower, with a leaky ReLU of slope 0.01."""
    (layers,) = params.values()
    hidden = dense(layers["hidden"], features)
    return dense(layers["output"], np.where(hidden > 0, hidden, 0.01 * hidden))


def pcd_brand(params, brand, kept=None):
    """The mean of the associations, each times its weight. Dropout of 0.5 doubles those `kept`."""
    weights = params["weights"][brand] * (1 if kept is None else 2 * kept)
    return (weights[:, None] * params["vectors"]).mean(axis=0)


def pcd_loss(params, triples, masks):
    """Of (brand, own photo, other photo) triples, each with a dropout mask for either side."""
    hinges, l1 = [], 0
    for (brand, *photos), kept in zip(triples, masks, strict=True):
        own, other = (
            pcd_brand(params["metric"], brand, mask) @ pcd_photo(params["encoder"], photo)
            for photo, mask in zip(photos, kept, strict=True)
        )
        hinges.append(max(0, 0.3 + other - own))
        l1 += np.abs(params["metric"]["weights"][brand]).sum()
    return np.mean(hinges) + 2e-4 * l1


def assert_gradient(function, point, gradient, rng, rtol=1e-5, atol=1e-7, step=1e-6):
    """Central differences along a random direction in each array, one array at a time."""
    leaves, structure = jax.tree.flatten(point)
    for number, slope in enumerate(jax.tree.leaves(gradient)):
        direction = rng.standard_normal(np.shape(slope))

        def moved(by, number=number, direction=direction):
            changed = [x + by * direction if i == number else x for i, x in enumerate(leaves)]
            return function(structure.unflatten(changed))

        expected = (moved(step) - moved(-step)) / (2 * step)
        np.testing.assert_allclose((slope * direction).sum(), expected, rtol=rtol, atol=atol)
