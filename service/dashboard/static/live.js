// Keeps the parts marked data-live="SECONDS" current, by fetching the same page again.

const FOCUSABLE = "a[href], button";
const parts = (page) => [...page.querySelectorAll("[data-live]")];
const announcement = (page) => page.querySelector("[data-announce]")?.textContent;

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement;
  const scrolled = [...part.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
  if (!focused) return;
  const controls = [...fresh.querySelectorAll(FOCUSABLE)].filter((c) => c.href === focused.href);
  const same = controls.find((control) => control.textContent === focused.textContent);
  (same ?? (focused.href && controls[0]))?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const [shown, fresh] = [parts(document), parts(page)];
  // The first job has come, or the token was revoked: this is another page now.
  if (shown.map((part) => part.tagName).join() !== fresh.map((part) => part.tagName).join()) {
    return location.reload();
  }
  if (announcement(page) !== announcement(document)) {
    document.getElementById("announcer").textContent = page.title;
  }
  document.title = page.title;
  const selection = getSelection();
  shown.forEach((part, place) => {
    const inUse = part.matches(":active") || (!selection.isCollapsed && selection.containsNode(part, true));
    if (!inUse && !part.isEqualNode(fresh[place])) replace(part, fresh[place]);
  });
}

const pause = () => Math.min(...parts(document).map((part) => Number(part.dataset.live) || Infinity));

while (Number.isFinite(pause())) {
  // A tab in the background keeps its title current, at less cost to the service.
  await new Promise((resume) => {
    document.onvisibilitychange = resume;
    setTimeout(resume, 1000 * (document.hidden ? 60 : pause()));
  });
  const failed = await refresh().then(() => false, () => true);
  document.querySelector(".stale").hidden = !failed;
}
