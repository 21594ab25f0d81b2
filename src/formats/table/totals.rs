//! Rows that sum up other rows. One that was taken for a host would be a spare as large as the whole cluster.

use super::{
    columns::{Column, Role},
    row::{Row, is_among, key},
};
use crate::{model::Resources, quantity::Amount};

const TOTAL_WORDS: &str = "total totals subtotal subtotals grandtotal sum sums overall average \
    summe gesamt gesamtsumme zwischensumme insgesamt ergebnis gesamtergebnis mittelwert durchschnitt \
    totaux soustotal somme moyenne totales suma promedio totale totali somma totais soma totaal eindtotaal som \
    totalt summa ialt yhteensä kokku razem ogółem łącznie celkem spolu součet összesen ukupno skupaj kopā viso \
    toplam jumlah tổng σύνολο итого итог всего сумма разом всього усього общо укупно \
    合计 总计 小计 总和 汇总 合計 總計 小計 総計 計 합계 총계 소계 รวม المجموع الإجمالي مجموع סהכ कुल योग";
/// Parts of the names that people give to machines.
const HOST_WORDS: &str = "spare standby reserve big large host node server srv esx pve";

/// Whether it calls itself a total. A workload that has a node is none, whatever its name.
pub fn is_total(row: &Row, columns: &[Column]) -> bool {
    let is_word = |word: &str| is_among(&key(word), TOTAL_WORDS);
    // "Total for prod", "prod Total" and "i alt".
    let says_total = |text: &str| {
        let mut words = text.split_whitespace();
        is_word(text) || words.next().is_some_and(is_word) || words.next_back().is_some_and(is_word)
    };
    let cell = |role: Role| columns.iter().position(|column| column.role == role).map_or("", |index| row.text(index));
    match (cell(Role::Node), cell(Role::Name)) {
        ("", "") => row.filled().any(says_total),
        // Beside a total, the column of names may hold their number.
        ("", name) => says_total(name) || name.parse::<u32>().is_ok() && says_total(row.text(0)),
        (node, name) => (name.is_empty() || name.parse::<u32>().is_ok()) && says_total(node),
    }
}

/// Which hosts, each given by its name and size, are as large as all above them or all others and are not named as
/// machines are. That finds a total in a language that no list of words has.
pub fn sums_of_others(hosts: &[(&str, &Resources)]) -> Vec<bool> {
    let all = Resources::sum(hosts.iter().map(|(_, size)| *size));
    let mut above = Resources::new();
    let sums = hosts.iter().enumerate().map(|(index, (name, size))| {
        let is_sum = (index >= 2 && is_about(size, &above)) || (hosts.len() > 2 && is_about(size, &all.less(size)));
        above.add(size);
        is_sum && !is_machine_name(name)
    });
    sums.collect()
}

/// A sheet rounds what it shows.
fn is_about(size: &Resources, sum: &Resources) -> bool {
    let is_close = |amount: Amount, sum: Amount| (amount.milli() - sum.milli()).abs() <= sum.milli() / 100;
    !size.is_zero() && size.positive().all(|(name, amount)| is_close(amount, sum.amount(name)))
}

fn is_machine_name(name: &str) -> bool {
    let lower = name.to_lowercase();
    let is_hostname = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let is_numbered = name.contains(|c: char| c.is_ascii_digit()) && name.contains(char::is_alphabetic);
    let is_qualified = name.trim_end_matches('.').contains('.');
    let has_host_word = HOST_WORDS.split(' ').any(|word| lower.contains(word)) && !lower.ends_with('s');
    is_hostname
        && (is_numbered || is_qualified || has_host_word || name.len() == 1 && name.contains(char::is_alphabetic))
}
