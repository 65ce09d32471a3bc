//! Numbers as people type them after a flag.

use std::str::FromStr;

/// Parses a flag's value. A comma is never guessed at, since 1,000 is a thousand or one, by country.
pub fn number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    let is_whole = "0.5".parse::<T>().is_err();
    text.trim().parse().map_err(|_| match (is_whole, text.contains([',', '.', ' ', '_', '\''])) {
        (true, true) => "write a whole number without separators, as in 1000",
        (true, false) => "write a whole number that is not negative or too large, as in 1000",
        (false, true) => "write a number with a decimal point and no other separator, as in 0.01",
        (false, false) => "write a number, as in 0.01 or 1e-2",
    })
}
