-- Signing needs no network, so these functions do the real work.
CREATE FUNCTION url_encode(data bytea) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN rtrim(translate(replace(encode(data, 'base64'), chr(10), ''), '+/', '-_'), '=');

CREATE FUNCTION url_decode(data text) RETURNS bytea LANGUAGE sql IMMUTABLE
    RETURN decode(rpad(translate(data, '-_', '+/'), (length(data) + 3) / 4 * 4, '='), 'base64');

CREATE FUNCTION algorithm_sign(signables text, secret text, algorithm text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN url_encode(hmac(signables, secret, replace(algorithm, 'HS', 'sha')));

CREATE FUNCTION sign(payload json, secret text, algorithm text DEFAULT 'HS256') RETURNS text LANGUAGE sql IMMUTABLE
RETURN (
    SELECT signed || '.' || algorithm_sign(signed, secret, algorithm)
    FROM (SELECT url_encode(convert_to(format('{"alg":"%s","typ":"JWT"}', algorithm), 'UTF8'))
                 || '.' || url_encode(convert_to(payload::text, 'UTF8'))) AS parts (signed)
);

CREATE FUNCTION verify(token text, secret text, algorithm text DEFAULT 'HS256')
RETURNS TABLE (header json, payload json, valid boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT convert_from(url_decode(part[1]), 'UTF8')::json,
           claims,
           part[3] = algorithm_sign(part[1] || '.' || part[2], secret, algorithm)
               AND extract(epoch FROM now()) <@ numrange((claims ->> 'nbf')::numeric, (claims ->> 'exp')::numeric)
    FROM string_to_array(token, '.') AS part,
         LATERAL (SELECT convert_from(url_decode(part[2]), 'UTF8')::json) AS decoded (claims);
END;
