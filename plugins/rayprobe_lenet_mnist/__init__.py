"""LeNet on MNIST, as in Mohamed H. Gouda's essay "The Shape of a Wrong Answer"."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return {"lenet_mnist": f"{__name__}.model:load"}


@hookimpl
def rayprobe_sections() -> dict[str, str]:
    return {"essay": f"{__name__}.essay:figures", "essay_claims": f"{__name__}.essay:claims"}
