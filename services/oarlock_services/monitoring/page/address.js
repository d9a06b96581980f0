// What the page shows is in its address, so that it can be shared: ?compare=ID,ID&search=WORDS&log=1#ID

export const parameter = (name) => new URLSearchParams(location.search).get(name);

/** null takes it out. */
export function setParameter(name, value) {
  if (parameter(name) === value) return;
  const url = new URL(location);
  if (value === null) url.searchParams.delete(name);
  else url.searchParams.set(name, value);
  url.search = url.search.replaceAll("%2C", ",");
  history.replaceState(null, "", url);
}

/** The id, or the start of it, of what the panel is to show. */
export const fragment = () => location.hash.slice(1);

export const setFragment = (id) => history.replaceState(null, "", location.pathname + location.search + (id && `#${id}`));
