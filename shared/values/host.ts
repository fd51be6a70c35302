import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { InvalidValue } from "./invalid-value.ts";

/** A lower-case name or an IP address without brackets, and the port if one was written. */
export interface HostPort {
  readonly host: string;
  readonly port?: number;
}

const DNS_NAME = /^(?=.{1,253}$)[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*$/;

export function isDnsName(text: string): boolean {
  return DNS_NAME.test(text);
}

export function parseIp(text: string): string {
  if (!isIP(text)) throw new InvalidValue(`"${text}" is not an IP address`, "Write one such as 10.0.0.5 or fd00::5.");
  return ipaddr.parse(text).toString();
}

export function parseHost(text: string): string {
  const host = text.trim().toLowerCase();
  if (isIP(host)) return parseIp(host);
  if (isDnsName(host) && !/^[\d.]+$/.test(host)) return host;
  throw new InvalidValue(`"${text}" is not a host name or IP address`, "Write it with no scheme, port or path.");
}

export function parseHostPort(text: string): HostPort {
  const trimmed = text.trim();
  if (isIP(trimmed)) return { host: parseIp(trimmed) };
  const match = /^(?:\[([^\]]+)\]|([^:[\]]+))(?::(\d+))?$/.exec(trimmed);
  if (!match) throw new InvalidValue(`"${text}" is not a host and port`, "Write HOST, HOST:PORT or [IPV6]:PORT.");
  const host = match[1] === undefined ? parseHost(match[2] ?? "") : parseIp(match[1]);
  if (match[3] === undefined) return { host };
  const port = Number(match[3]);
  if (port < 1 || port > 65535) throw new InvalidValue(`${match[3]} is not a port`, "Use one from 1 to 65535.");
  return { host, port };
}

export function formatHostPort({ host, port }: HostPort): string {
  return `${host.includes(":") ? `[${host}]` : host}${port === undefined ? "" : `:${port}`}`;
}

/** Takes off the brackets that a URL's `hostname` has around an IPv6 address. */
export function withoutBrackets(hostname: string): string {
  return hostname.replace(/^\[|\]$/g, "");
}
