export interface RegistryRequest {
  /** The client's address. */
  from: string;
  method: string;
  /** With its query, where containerd puts `ns=`. */
  path: string;
  /** The Host header. */
  host: string;
  userAgent: string;
  status?: number;
  /** The user who logged in, or who tried to with a wrong password. */
  user?: string;
}

/** Folds distribution's JSON log, which has several lines for a request, into one record for each. */
export function parseRegistryLog(log: string, account?: string): RegistryRequest[] {
  const requests = new Map<string, RegistryRequest>();
  for (const line of log.split("\n").filter((line) => line.startsWith("{") && line.endsWith("}"))) {
    const entry = JSON.parse(line);
    const id = entry["http.request.id"];
    if (!id) continue;
    const request: RegistryRequest = requests.get(id) ?? {
      from: entry["http.request.remoteaddr"].replace(/^\[|\]?:\d+$/g, ""),
      method: entry["http.request.method"],
      path: entry["http.request.uri"],
      host: entry["http.request.host"],
      userAgent: entry["http.request.useragent"],
    };
    request.status ??= entry.msg.startsWith("error authorizing") ? 401 : entry["http.response.status"];
    // The log names a user only on failure, but a registry here has one account.
    request.user ??=
      entry.msg === "authorized request" ? account : /^error authenticating user "(.*)"/.exec(entry.msg)?.[1];
    requests.set(id, request);
  }
  return [...requests.values()];
}
