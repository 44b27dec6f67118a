// Fits a page to an agent that has one window, runs no scripts, and reads Playwright's outline.
addEventListener("DOMContentLoaded", () => {
  const all = (selector) => document.querySelectorAll(selector);

  for (const fallback of all("body noscript")) fallback.outerHTML = fallback.textContent;
  for (const name of ["target", "formtarget", "download"]) {
    for (const element of all(`[${name}]`)) element.removeAttribute(name);
  }
  for (const details of all("details")) details.open = true;
  for (const struck of all("s, strike")) struck.role = "deletion";

  // The outline gives these elements' text as their name, and drops a name of over 900 characters.
  for (const element of all("td, th, h1, h2, h3, h4, h5, h6")) {
    if (element.textContent.length > 800) element.role = "none";
  }
});
