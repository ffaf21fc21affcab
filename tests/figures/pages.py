"""What a figure needs to go into a paper unscaled."""

from matplotlib.text import Text


def assert_fits_a_page(figure, panels):
    figure.draw_without_rendering()
    width, height = figure.get_size_inches()
    assert width <= 7 and height <= 9
    inked = figure.get_tightbbox()
    assert inked.x0 >= 0 and inked.y0 >= 0 and inked.x1 <= width and inked.y1 <= height
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    assert min(text.get_fontsize() for text in texts) >= 7
    letters = sorted(ax.get_title("left")[:3] for ax in figure.axes)
    assert letters == [f"({letter})" for letter in "abcdef"[:panels]]
