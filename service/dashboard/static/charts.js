// Draws the figures of charts.py, and again when the theme changes.

const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function draw(chart) {
  const style = getComputedStyle(chart);
  const { data, layout } = JSON.parse(chart.dataset.figure, (key, value) =>
    key.endsWith("color") ? style.getPropertyValue(value) : value,
  );
  layout.font.family = style.fontFamily;
  // On a touch screen a drag must scroll the page.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  return Plotly.react(chart, data, layout, CONFIG);
}

for (const chart of document.querySelectorAll("[data-figure]")) {
  await draw(chart);
  addEventListener("themechange", () => draw(chart));
  chart.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata) location = `/results/${customdata}`;
  });
}
