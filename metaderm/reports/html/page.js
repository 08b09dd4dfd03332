const contents = document.getElementById("contents"), meaning = document.getElementById("meaning");

// Rows are sorted within their divisions, and empty cells stay last.
function sortBy(header) {
  const numeric = header.classList.contains("number"), before = header.getAttribute("aria-sort");
  const order = (before ? before === "ascending" : numeric) ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order > 0 ? "ascending" : "descending");
  const key = row => numeric ? row.cells[header.cellIndex].dataset.value : row.cells[header.cellIndex].textContent;
  const compare = (a, b) => !a - !b || order * (numeric ? a - b : a.localeCompare(b, "en", {numeric: true}));
  for (const body of header.closest("table").tBodies) {
    const rows = [...body.rows].filter(row => !row.classList.contains("division"));
    body.append(...rows.sort((a, b) => compare(key(a), key(b)) || 0));
  }
}

// A page from a plain http server has no clipboard, so the command is selected too.
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => button.textContent = "Copy", 1500);
}

// A touch screen shows no titles, so a tap shows the meaning.
function explain(term) {
  meaning.hidden = !term;
  if (!term) return;
  meaning.textContent = term.title;
  meaning.style.left = "0";
  const box = term.getBoundingClientRect(), room = document.documentElement.clientWidth - meaning.offsetWidth - 8;
  meaning.style.left = `${Math.max(8, Math.min(box.left, room))}px`;
  meaning.style.top = `${scrollY + box.bottom + 6}px`;
}

document.addEventListener("click", ({target}) => {
  explain(target.closest("abbr"));
  if (target.closest(".sortable thead th")) sortBy(target.closest("th"));
  if (target.matches(".copy")) copy(target);
  if (target === contents || target.matches("nav a")) contents.ariaExpanded = target === contents && contents.ariaExpanded === "false";
});

// The contents show where the reader is.
const reading = new IntersectionObserver(changes => {
  for (const {target, isIntersecting} of changes) {
    const link = document.querySelector(`nav a[href="#${target.id}"]`);
    if (!link || !isIntersecting) continue;
    document.querySelector("nav [aria-current]")?.removeAttribute("aria-current");
    link.ariaCurrent = "true";
    for (const group of document.querySelectorAll("nav details")) group.open = group.contains(link);
  }
}, {rootMargin: "-15% 0px -84% 0px"});
for (const section of document.querySelectorAll("section[id]")) reading.observe(section);
