const RULES = {
  name: [/./, "Enter your name"],
  email: [/^[^@\s]+@[^@\s]+\.[^@\s]+$/, "Enter a valid email address"],
  seats: [/^0*[1-8]$/, "Choose 1 to 8 seats"],
};

const byId = (id) => document.getElementById(id);
const valueOf = (id) => byId(id).value.trim();

let isSending = false;

function showErrors(errors) {
  for (const id of Object.keys(RULES)) {
    byId(`${id}-error`).textContent = errors[id] ?? "";
    byId(id).setAttribute("aria-invalid", id in errors);
  }
  document.querySelector("[aria-invalid=true]")?.focus();
}

async function send() {
  const reply = await fetch("/api/bookings", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      name: valueOf("name"),
      email: valueOf("email"),
      seats: Number(valueOf("seats")),
      newsletter: byId("newsletter").checked,
    }),
  });

  if (reply.status === 422) return showErrors((await reply.json()).errors);
  if (reply.status !== 201) throw new Error(reply.statusText);
  byId("outcome").textContent = `Booked. Your reference is ${(await reply.json()).reference}`;
  byId("booking").remove();
}

byId("booking").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isSending) return;

  const broken = Object.entries(RULES).filter(([id, [pattern]]) => !pattern.test(valueOf(id)));
  byId("outcome").textContent = "";
  showErrors(Object.fromEntries(broken.map(([id, [, message]]) => [id, message])));
  if (broken.length) return;

  isSending = true;
  try {
    await send();
  } catch {
    byId("outcome").textContent = "Something went wrong. Please try again";
  } finally {
    isSending = false;
  }
});
