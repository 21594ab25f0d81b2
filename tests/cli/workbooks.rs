//! `.xlsx` and `.ods` files, written here from their XML.

use std::io::{Cursor, Write};

use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    Desk,
    exports::{VHOST, VINFO},
};

const HOSTS: &str = "Fleet\n,\n,Name,CPU,Memory (GB)\n,a,1.125,64\n,b,0.30000000000000004,64\n";
const GUESTS: &str = "VM,Host,Memory (GB)\nx,a,48\ny,b,48\n";

fn archive(parts: &[(String, String)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(name.as_str(), SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Each sheet is given by its name and the XML of its rows. One whose name begins with a dot is hidden.
fn xlsx_of(sheets: &[(&str, String)]) -> Vec<u8> {
    const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |id: &str, kind, target: &str| {
        format!(r#"<Relationship Id="{id}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#)
    };
    let (mut parts, mut listed, mut related) = (Vec::new(), String::new(), String::new());
    for (number, (name, rows)) in sheets.iter().enumerate() {
        let state = if name.starts_with('.') { "hidden" } else { "visible" };
        listed += &format!(r#"<sheet name="{name}" state="{state}" r:id="s{number}"/>"#);
        related += &relation(&format!("s{number}"), "worksheet", &format!("worksheets/{number}.xml"));
        parts.push((
            format!("xl/worksheets/{number}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    let root = relation("w", "officeDocument", "xl/workbook.xml");
    parts.push(("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")));
    parts.push(("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{related}</Relationships>")));
    parts.push((
        "xl/workbook.xml".into(),
        format!(r#"<workbook xmlns:r="{RELATIONS}"><sheets>{listed}</sheets></workbook>"#),
    ));
    archive(&parts)
}

fn ods_of(sheets: &[(&str, String)]) -> Vec<u8> {
    let tables = sheets.iter().map(|(name, rows)| format!(r#"<table:table table:name="{name}">{rows}</table:table>"#));
    archive(&[
        ("mimetype".into(), "application/vnd.oasis.opendocument.spreadsheet".into()),
        ("META-INF/manifest.xml".into(), "<manifest:manifest/>".into()),
        ("content.xml".into(), format!("<office:spreadsheet>{}</office:spreadsheet>", String::from_iter(tables))),
    ])
}

fn rows_of(csv: &str, tag: &str, cell: impl Fn(&str) -> String) -> String {
    csv.lines().map(|line| format!("<{tag}>{}</{tag}>", String::from_iter(line.split(',').map(&cell)))).collect()
}

fn xlsx_rows(csv: &str) -> String {
    rows_of(csv, "row", |text| match text {
        "True" | "False" => format!(r#"<c t="b"><v>{}</v></c>"#, u8::from(text == "True")),
        _ if text.starts_with('#') && text.ends_with('!') => format!(r#"<c t="e"><v>{text}</v></c>"#),
        _ if text.parse::<f64>().is_ok() => format!("<c><v>{text}</v></c>"),
        _ => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    })
}

fn ods_rows(csv: &str) -> String {
    rows_of(csv, "table:table-row", |text| match text {
        "" => "<table:table-cell/>".into(),
        _ if text.parse::<f64>().is_ok() => {
            format!(r#"<table:table-cell office:value-type="float" office:value="{text}"/>"#)
        }
        _ => format!(r#"<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>"#),
    })
}

fn xlsx(sheets: &[(&str, &str)]) -> Vec<u8> {
    xlsx_of(&Vec::from_iter(sheets.iter().map(|(name, csv)| (*name, xlsx_rows(csv)))))
}

fn ods(sheets: &[(&str, &str)]) -> Vec<u8> {
    ods_of(&Vec::from_iter(sheets.iter().map(|(name, csv)| (*name, ods_rows(csv)))))
}

#[test]
fn a_workbook_reads_as_its_sheets_would_with_its_numbers_exact() {
    for write in [xlsx, ods] {
        let desk = Desk::new()
            .with("book", write(&[("Read me", "Sizes are of memory"), ("Guests", GUESTS), ("Hosts", HOSTS)]));
        assert_eq!(desk.run("check book -o json").exits(1).uncovered(), ["x", "y"]);
        let report = desk.run("convert book").exits(0).json();
        assert_eq!(report["nodes"][0]["capacity"], json!({"cpu": "1125m", "memory": "64Gi"}));
        assert_eq!(report["nodes"][1]["capacity"]["cpu"], "300m");
        let broken = write(&[("Hosts", &HOSTS.replace("1.125", "#REF!"))]);
        desk.pipe(broken, "convert -").exits(2).says(r##"sheet "Hosts", row 4: column CPU: "#REF!""##);
    }
}

#[test]
fn of_an_rvtools_workbook_only_vhost_and_vinfo_are_read() {
    let book = xlsx(&[("vInfo", VINFO), ("vCPU", "VM,Powerstate,CPUs,Host\ndb,poweredOn,4,esx1\n"), ("vHost", VHOST)]);
    assert_eq!(Desk::new().pipe(book, "check - -o json").exits(1).uncovered(), ["app", "db"]);
}

#[test]
fn a_sheet_that_may_hold_guests_is_read_or_named() {
    let doubtful =
        [("More", "Maschine,Läuft auf,RAM\nz,a,48GB\n", "is not a header"), (".Old", "Name,RAM\nc,64GB\n", "hidden")];
    for (name, csv, message) in doubtful {
        let desk = Desk::new().with("book", xlsx(&[("Hosts", HOSTS), ("Guests", GUESTS), (name, csv)]));
        desk.run("check book").exits(2).says(name).says(message).says("--sheet");
        desk.run("check book --sheet hosts --sheet guests").exits(1);
        desk.run("check book --sheet host").exits(2).says(r#"no sheet "host", only "Hosts""#);
    }
}

#[test]
fn what_is_no_workbook_or_would_fill_the_memory_is_refused() {
    let far_apart = (2..700).map(|row| format!(r#"<row><c r="A{row}"><v>1</v></c><c r="XFD{row}"><v>1</v></c></row>"#));
    let repeated = |rows, columns, text: &str| {
        let cell = format!(
            r#"<table:table-cell table:number-columns-repeated="{columns}" office:value-type="string">{text}</table:table-cell>"#
        );
        ods_of(&[("S", format!(r#"<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>"#))])
    };
    let whole = xlsx(&[("Hosts", HOSTS)]);
    let cases = [
        (xlsx_of(&[("S", far_apart.collect())]), "span more than 10000000 cells"),
        (repeated(1_000_000, 99, "x"), "span more than"),
        (repeated(1000, 1000, r#"<text:s text:c="30000"/>"#), "span more than"),
        (xlsx_of(&[("S", " ".repeat(40 << 20))]), "unpacks to more than 250 times its size"),
        (whole[..whole.len() / 2].to_vec(), "the workbook cannot be read"),
        (archive(&[("hosts.csv".into(), HOSTS.into())]), "unpack it"),
        (xlsx(&[("Notes", "nothing here")]), "no sheet has a header"),
        (b"\xD0\xCF\x11\xE0".into(), "save it as .xlsx"),
    ];
    for (content, message) in cases {
        Desk::new().with("book", content).run("check book").exits(2).says(message);
    }
}
