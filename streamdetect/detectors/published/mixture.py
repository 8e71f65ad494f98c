"""The discounting Gaussian mixture: SmartSifter with a single cell."""

from streamdetect.detectors.published.smartsifter import SmartSifter
from streamdetect.settings.detectors import MixtureOptions


def build(options: MixtureOptions) -> SmartSifter:
    return SmartSifter(options, categorical=(), cells=1, histogram_discount=options.discount, beta=1.0)
