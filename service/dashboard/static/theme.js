// Light or dark: the system's, until the reader picks one. This runs before the first paint.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
    dispatchEvent(new Event("themechange"));
  };
  apply();
  system.addEventListener("change", apply);
  addEventListener("click", ({ target }) => {
    if (!target.closest("[data-theme-switch]")) return;
    const toDark = root.dataset.theme === "light";
    if (toDark === system.matches) localStorage.removeItem("theme");
    else localStorage.setItem("theme", toDark ? "dark" : "light");
    apply();
  });
}
