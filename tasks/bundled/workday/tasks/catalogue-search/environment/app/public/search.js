const query = document.getElementById("query");
const message = document.getElementById("message");
const results = document.getElementById("results");

function show(parts) {
  results.innerHTML = parts
    .map((part) => `<li class="part"><span class="name">${part.name}</span><span class="code">${part.code}</span></li>`)
    .join("");
}

async function search() {
  if (!query.value) {
    show([]);
    message.textContent = "";
    return;
  }

  const reply = await fetch(`/api/parts?q=${query.value}`);
  const parts = await reply.json();
  show(parts);
  message.textContent = parts.length ? "" : "No parts found";
}

query.addEventListener("input", search);
