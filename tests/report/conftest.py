from functools import cache

import numpy as np
import pytest

import riskcert as rc

PETS = ["cat", "dog", "fox"]
COUNTS = [[50, 3, 1], [4, 60, 2], [0, 5, 40]]
COSTS = [[0, 1, 5], [2, 0, 1], [10, 3, 0]]
SPECIAL_LABELS = [
    "<script>document.title='ran'</script>",
    r"$\frac$ & $x^2$",
    "[red]a[/red] :smile:",
    "\x1b[2Jb\u202ec\x00",
    "猫 שלום",
    "great white shark, white shark, man-eater, man-eating shark, Carcharodon carcharias",
]


def define_pet_certificate(**options):
    return lambda: rc.certify_counts(COUNTS, PETS, **options)


def define_class_certificate(labels, row_count, groups=None, **options):
    def build_certificate():
        rng = np.random.default_rng(0)
        true = np.arange(row_count) % len(labels)
        wrong = rng.random(row_count) < 0.05 + 0.4 * true / len(labels)
        predicted = np.where(wrong, (true + rng.integers(1, 4, row_count)) % len(labels), true)
        sites = None if groups is None else rng.choice(np.array(groups, dtype=object), row_count)
        names = np.array(labels, dtype=object)
        return rc.certify(names[true], names[predicted], labels, groups=sites, **options)

    return build_certificate


def define_band_certificate(bands, **options):
    noise = np.random.default_rng(0).normal(size=400)
    return lambda: rc.certify(np.ones(400), 1 + noise, types=bands, **options)


KINDS = {
    "held out": define_pet_certificate(costs=COSTS),
    "two classes": lambda: rc.certify_counts([[170, 8], [4, 102]], ["benign", "malignant"]),
    "one class": lambda: rc.certify_counts([[9]]),
    "no mistakes, an empty class": lambda: rc.certify_counts(np.diag([10**9, 5, 0])),
    "soft": lambda: rc.certify_counts([[40.5, 9.5], [3.3, 46.7]], soft=True),
    "single draw": define_pet_certificate(log_ratio=-1.5),
    "posterior": define_pet_certificate(kl=2.5),
    "vacuous": define_pet_certificate(kl=1e6, costs=COSTS),
    "monte carlo": define_pet_certificate(kl=2.5, m=100, draws=165),
    "named types": define_pet_certificate(
        types={"bad": [("fox", "cat"), ("cat", "fox")]}, costs=[9, 0, 1]
    ),
    "class by class": define_pet_certificate(by_class=True),
    "frequencies": define_class_certificate(
        PETS, 300, ["a", "b"], frequencies=[0.8, 0.1, 0.1], costs=COSTS
    ),
    "groups": define_class_certificate(PETS, 900, ["north", "south", "east"], costs=COSTS),
    "many groups": define_class_certificate(PETS, 900, list(range(40)), only=["error"]),
    "only error": define_pet_certificate(only=["error"]),
    "only risk": define_pet_certificate(
        only=["risk"], costs={"mild": COSTS, "huge": np.array(COSTS) * 1e40}
    ),
    "only precision": define_pet_certificate(only=["precision"], costs=COSTS),
    "bands": define_band_certificate(
        rc.Bands([0.1, 1, 2]), costs=[0, 1, 2, 9], groups=np.arange(400) % 2
    ),
    "many signed bands": define_band_certificate(rc.Bands(np.arange(-20, 20) / 8, "signed")),
    "custom types": lambda: rc.certify_counts([80, 15, 5], ["exact", "close", "wrong"]),
    "one cost": lambda: rc.certify_counts([8, 2], costs=[-3, -3], only=["risk"]),
    "ten classes": define_class_certificate([f"class number {n}" for n in range(10)], 2000),
    "special labels": define_class_certificate(
        SPECIAL_LABELS, 600, SPECIAL_LABELS[:2], costs={SPECIAL_LABELS[0]: 1 - np.eye(6)}
    ),
}
LARGE = {"thousand": define_class_certificate([f"n{n}" for n in range(1000)], 50_000)}


@pytest.fixture(scope="session")
def example():
    return cache(lambda kind: (KINDS | LARGE)[kind]())


@pytest.fixture(params=KINDS)
def certificate(request, example):
    """Each kind of certificate in turn."""
    return example(request.param)
