// Closes the list of contents once it has served, and opens every closed section for printing.
(() => {
  const contents = document.querySelector("nav details");
  document.addEventListener("click", ({ target }) => {
    if (!contents.contains(target) || target.closest("a")) contents.open = false;
  });
  contents.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    contents.open = false;
    contents.querySelector("summary").focus();
  });

  const opened = [];
  addEventListener("beforeprint", () => {
    opened.push(...document.querySelectorAll("main details:not([open])"));
    opened.forEach((details) => (details.open = true));
  });
  addEventListener("afterprint", () => opened.splice(0).forEach((details) => (details.open = false)));
})();
