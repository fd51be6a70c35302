import { expect, test } from "vitest";
import { proxyFor, proxyFromEnvironment } from "./proxy.ts";

const settings = proxyFromEnvironment({
  HTTPS_PROXY: "proxy.example.test:3128",
  no_proxy: ".inside.test, hub.test:8443,10.0.0.0/8,fd00::/8",
});

test.each([
  ["https://example.test", true],
  ["http://example.test", false],
  ["https://localhost", false],
  ["https://127.0.0.2", false],
  ["https://a.inside.test", false],
  ["https://notinside.test", true],
  ["https://hub.test:8443", false],
  ["https://hub.test", true],
  ["https://10.1.2.3", false],
  ["https://[fd00::1]", false],
  ["https://192.0.2.1", true],
])("%s goes through the proxy: %s", (url, proxied) => {
  expect(proxyFor(new URL(url), settings)?.host).toBe(proxied ? "proxy.example.test:3128" : undefined);
});
