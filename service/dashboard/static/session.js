// A page that Back brings out of the browser's memory has not asked the service for anything.

async function isSignedIn() {
  const answer = await fetch("/sign-in", { redirect: "manual", cache: "no-store" });
  return answer.type === "opaqueredirect";
}

const needsToken = document.querySelector("[action='/sign-out']");

addEventListener("pagehide", ({ persisted }) => {
  if (persisted && needsToken) document.body.hidden = true;
});

addEventListener("pageshow", async ({ persisted }) => {
  // Two clicks in one visit make one job. To come back and click again makes another.
  for (const field of document.querySelectorAll("[data-visit]")) {
    field.value = crypto.getRandomValues(new Uint32Array(2)).join("-");
  }
  if (!persisted || !needsToken) return;
  if (await isSignedIn().catch(() => false)) document.body.hidden = false;
  else location.reload();
});
