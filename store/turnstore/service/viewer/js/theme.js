// Light or dark: as the system has it, until the reader chooses.

const KEY = "turnstore.theme";
const root = document.documentElement;

export function offerThemes(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const other = () => ((root.dataset.theme ? root.dataset.theme === "dark" : system.matches) ? "light" : "dark");
  const apply = () => {
    root.dataset.theme = localStorage.getItem(KEY) ?? "";
    button.textContent = other() === "dark" ? "Dark" : "Light";
  };
  button.addEventListener("click", () => {
    localStorage.setItem(KEY, other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
