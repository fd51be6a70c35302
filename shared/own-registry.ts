const SETTINGS = "/etc/kkctl-registry";

/** Where the plan's own registry lives on its node. */
export const OWN_REGISTRY = {
  unit: "kkctl-registry.service",
  programFolder: "/opt/kkctl-registry",
  config: `${SETTINGS}/config.yml`,
  logins: `${SETTINGS}/htpasswd`,
  ca: `${SETTINGS}/ca.crt`,
  certificate: `${SETTINGS}/tls.crt`,
  key: `${SETTINGS}/tls.key`,
  /** Where the plan brings its own certificate. */
  givenCertificate: `${SETTINGS}/given.crt`,
  givenKey: `${SETTINGS}/given.key`,
} as const;
