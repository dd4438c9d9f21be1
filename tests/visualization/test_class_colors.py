import numpy as np

from ga_plugin.visualization.class_colors import get_class_color


def test_the_colors_of_80_classes_differ_and_black_text_is_legible_on_them():
    colors = np.array([get_class_color(label) for label in range(80)])
    distances = np.linalg.norm(colors[:, None] - colors, axis=2) + 1000 * np.eye(80)
    assert distances.min() > 20
    assert distances[:12, :12].min() > 45
    # WCAG's relative luminance and contrast ratio.
    channels = colors / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    assert ((linear @ [0.2126, 0.7152, 0.0722] + 0.05) / 0.05).min() >= 4.5
