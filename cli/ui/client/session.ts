const SESSION = "kkctl-session";
const WANTED = "kkctl-wanted-address";

let linkRefusal: string | undefined;

/** Trades the link's key for a session. In the address bar, the key gives way to the view that was last refused. */
export async function signIn(): Promise<void> {
  const key = /^#key=([\w-]+)$/.exec(location.hash)?.[1];
  if (!key) return;
  history.replaceState(null, "", localStorage.getItem(WANTED) ?? "#/");
  const request = { method: "POST", headers: { authorization: `Bearer ${key}` } };
  // If kkctl has gone, the page's streams say so.
  const response = await fetch("/api/session", request).catch(() => undefined);
  if (!response?.ok) {
    linkRefusal = await response?.text();
    return;
  }
  localStorage.setItem(SESSION, await response.text());
  localStorage.removeItem(WANTED);
}

export function authorization(): string {
  return `Bearer ${localStorage.getItem(SESSION)}`;
}

/** Keeps this view for when the browser has signed in, in this tab or another. Gives the reason to show until then. */
export function awaitSignIn(refusal: string): string {
  localStorage.setItem(WANTED, location.hash || "#/");
  addEventListener("storage", ({ key }) => key === SESSION && location.reload());
  return linkRefusal ?? refusal;
}
