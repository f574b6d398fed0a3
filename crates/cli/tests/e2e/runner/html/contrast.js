// Whether the page is dark, and each text that misses WCAG's contrast of 4.5 to 1.
(() => {
  const luminance = (colour) => {
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => linear(part / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : luminance(colour);
  };
  const isFaint = (element) => {
    const [darker, lighter] = [luminance(getComputedStyle(element).color), behind(element)].sort((a, b) => a - b);
    return (lighter + 0.05) / (darker + 0.05) < 4.5;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  const faint = [...document.querySelectorAll("body :not(script)")].filter(hasText).filter(isFaint);
  return { is_dark: behind(document.body) < 0.5, faint: faint.map((element) => element.outerHTML) };
})();
