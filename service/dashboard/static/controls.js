// Copy buttons, repeated fields and filters.

function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // A lab on plain HTTP has no navigator.clipboard, and this works everywhere.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function repeat(button) {
  const added = button.previousElementSibling.cloneNode(true);
  for (const field of added.children) field.value = "";
  button.before(added);
  added.firstElementChild.focus();
}

addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-repeat]")) repeat(target);
});

for (const form of document.querySelectorAll("[data-filters]")) {
  // Arrow keys change a list's value at each step, so the keyboard applies with the button.
  let byPointer = false;
  form.addEventListener("pointerdown", () => (byPointer = true));
  form.addEventListener("keydown", () => (byPointer = false));
  form.addEventListener("change", ({ target }) => {
    if (byPointer && target.matches("select")) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const section = form.closest("section[id]");
    location = `${location.pathname}${query.size ? "?" : ""}${query}${section ? "#" + section.id : ""}`;
  });
}
