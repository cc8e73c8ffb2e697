<?php
// php client.php PORT getMulti|binary-miss SECONDS
// Calls php-memcached over and over, and prints the keys asked for in a second.
// getMulti reads its batches of keys, as JSON, from standard input.

function fail(string $reason): never
{
    fwrite(STDERR, "$reason\n");
    exit(1);
}

if (!extension_loaded('memcached')) {
    fail('the PHP extension memcached is missing: install php-memcached');
}
[, $port, $call, $seconds] = $argv;
$client = new Memcached();
$client->setOption(Memcached::OPT_BINARY_PROTOCOL, $call === 'binary-miss');
$client->addServer('127.0.0.1', (int) $port);
$batches = $call === 'getMulti' ? json_decode(stream_get_contents(STDIN)) : [];

$keys = 0;
$start = hrtime(true);
for ($calls = 0; ($elapsed = (hrtime(true) - $start) / 1e9) < $seconds; $calls++) {
    if ($batches) {
        $batch = $batches[$calls % count($batches)];
        $right = count($client->getMulti($batch) ?: []) === count($batch);
        $keys += count($batch);
    } else {
        $client->get("absent-$calls");
        $right = $client->getResultCode() === Memcached::RES_NOTFOUND;
        $keys++;
    }
    if (!$right) {
        fail("$call gave a wrong result: {$client->getResultMessage()}");
    }
}
echo $keys / $elapsed, "\n";
