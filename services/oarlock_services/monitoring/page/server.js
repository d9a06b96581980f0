// Asking the server. The token stays with this tab, and travels only in a header.

const KEY = "oarlock-token";
const DEADLINE_MS = 15_000;

export class Refused extends Error {}
export class NotFound extends Error {}

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const forgetToken = () => sessionStorage.removeItem(KEY);

export async function ask(path, query = {}) {
  const token = sessionStorage.getItem(KEY) ?? "";
  // No server has such a token, and fetch would fail on it as if the network had.
  if (/[^ -~]/.test(token)) throw new Refused();
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(DEADLINE_MS),
  });
  if (response.ok) return response.json();
  throw new ({ 401: Refused, 404: NotFound }[response.status] ?? Error)(await response.text());
}
