"""The directions, corruptions, taps, probes and data readers that suit any model."""

from rayprobe import hookimpl


def _offers(module: str, **attributes: str) -> dict[str, str]:
    return {name: f"{__name__}.{module}:{attribute}" for name, attribute in attributes.items()}


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return _offers("own_model", torch="load")


@hookimpl
def rayprobe_directions() -> dict[str, str]:
    return {
        **_offers("directions", gaussian="Gaussian", mfgm="mfgm", fgsm="fgsm"),
        **_offers(
            "paths", blur="Blur", brightness="Brightness", contrast="Contrast", toward="Toward"
        ),
        **_offers("frequency", frequency="Frequency"),
    }


@hookimpl
def rayprobe_corruptions() -> dict[str, str]:
    of_values = ("gaussian_noise", "gaussian_blur", "jpeg", "brightness", "contrast", "gamma")
    of_places = ("rotate", "shift_x", "shift_y", "zoom", "occlusion")
    of_benchmarks = (
        *("shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
        *("snow", "frost", "fog", "elastic_transform", "pixelate"),
    )
    return {
        **_offers("corruptions", **{name: name for name in (*of_values, *of_places)}),
        **_offers("benchmark", **{name: name for name in of_benchmarks}),
        **_offers("benchmark", **{"imagenet-c": "imagenet_c", "cifar-10-c": "cifar_10_c"}),
    }


@hookimpl
def rayprobe_taps() -> dict[str, str]:
    return _offers("taps", flatten="flatten", pool="Pool")


@hookimpl
def rayprobe_probes() -> dict[str, str]:
    return _offers("probes", logistic="Logistic", logit="Logit", knn="NearestNeighbours")


@hookimpl
def rayprobe_readers() -> dict[str, str]:
    return {
        **_offers("readers.folders", images="read"),
        **_offers("readers.npz", npz="read"),
        **_offers("readers.idx", idx="read"),
        **_offers("readers.cifar", cifar="read"),
        **_offers("readers.parquet", parquet="read"),
        **_offers("readers.feature_csv", table="read"),
    }
