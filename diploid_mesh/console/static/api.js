// Requests to the console's server.

export class Locked extends Error {}

/** Moves the token out of the address bar, into storage that only this tab and port can read. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
}

export function query(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0)).toString();
  return text && `?${text}`;
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The console does not answer. Is diploid-mesh console still running?");
  });
  if (response.status === 401) throw new Locked();
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The console answered ${response.status}; see its terminal.`);
}

export const get = (path, values = {}) => request(path + query(values));

export async function post(path, body = {}) {
  try {
    return await request(path, { method: "POST", body: JSON.stringify(body) });
  } finally {
    dispatchEvent(new Event("acted"));
  }
}
