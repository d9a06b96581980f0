// Asking the server. The token stays with this tab, and travels only in a header.

const KEY = "oarlock-token";
const DEADLINE_MS = 15_000;

export class WrongToken extends Error {}
/** The server has understood, and says why not. */
export class Refused extends Error {}
export class NotFound extends Refused {}

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const forgetToken = () => sessionStorage.removeItem(KEY);

export const ask = (path, query = {}) => send(`${path}?${new URLSearchParams(query)}`, {});

export const tell = (path, body = {}) => send(path, { method: "POST", body: JSON.stringify(body) });

async function send(path, options) {
  const token = sessionStorage.getItem(KEY) ?? "";
  // No server has such a token, and fetch would fail on it as if the network had.
  if (/[^ -~]/.test(token)) throw new WrongToken();
  const response = await fetch(`api/${path}`, {
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(DEADLINE_MS),
    ...options,
  });
  if (response.ok) return response.json();
  const kind = { 401: WrongToken, 404: NotFound }[response.status] ?? (response.status < 500 ? Refused : Error);
  throw new kind(await response.text());
}
